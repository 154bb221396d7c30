//go:build system

package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protojson"

	"github.com/ruchehq/ruche/api"
)

const chartFolder = repositoryRoot + "/packaging/helm"

// chartValues turns on all that is optional. A task waits for the file /image/gate, and then says where and in which attempt it ran.
const chartValues = `
image: ruche:test
serviceMonitor: {enabled: true, tokenSecret: metrics}
backup: {enabled: true}
worker:
  image: worker:test
  queue: builds
  command: [sh, -c, 'until [ -e /image/gate ]; do sleep 0.2; done; echo "attempt $RUCHE_ATTEMPT on $(uname -n)"']
  enrolmentSecret: builders
  concurrency: 2
  graceSeconds: 60
  autoscaling: {enabled: true, maxReplicas: 3}
`

// chartRelease is the chart installed as "ruche", with a client that writes all the time.
type chartRelease struct {
	*kube
	chart string
	load  *pod
}

func TestTheChartTakesAClusterThroughItsLife(t *testing.T) {
	t.Parallel()
	began := time.Now()
	r := &chartRelease{kube: newKube(t), chart: must(filepath.Abs(chartFolder))(t)}
	r.write(filepath.Join(r.home, "values.yaml"), chartValues)
	step := func(name string, run func()) {
		t.Logf("%v: %s", time.Since(began).Round(100*time.Millisecond), name)
		run()
	}
	step("cold start", r.startCold)
	secrets := r.generatedSecrets()
	step("load", r.startLoad)
	step("rolling restart", r.restartInTurn)
	if reflect.DeepEqual(secrets[0], r.generatedSecrets()[0]) {
		t.Error("the cluster secret that was deleted has come back")
	}
	secrets[0] = r.generatedSecrets()[0]
	step("lost volume", r.loseAVolume)
	step("new CA", r.rotateCA)
	step("three to five nodes", func() { r.scale(5) })
	step("five to three nodes", func() { r.scale(3) })
	step("workers", r.runWorkers)
	backedUp := r.acknowledged()
	step("backup", r.backUp)
	r.awaitWrites()
	r.load.crash()
	r.checkKeys(r.acknowledged())
	r.ruche("admin", "verify")
	step("restore", r.restore)
	r.checkKeys(backedUp)

	if !reflect.DeepEqual(secrets, r.generatedSecrets()) {
		t.Error("a secret that the chart made has changed")
	}
	r.checkNoSecretShows()
	t.Logf("%v: %d writes were acknowledged, and none was lost", time.Since(began).Round(100*time.Millisecond), len(r.acknowledged()))
}

// upgrade leaves the check of fields to the API server. Helm's own takes seconds.
func (r *chartRelease) upgrade(settings string) {
	r.t.Helper()
	r.helm("upgrade", "ruche", r.chart, "--disable-openapi-validation", "--reuse-values", "--set", settings)
}

// ruche runs a command as kubectl exec would.
func (r *chartRelease) ruche(args ...string) string {
	r.t.Helper()
	return r.finish(r.exec(r.current("node")[0].container, append([]string{"ruche"}, args...)...))
}

func (r *chartRelease) status() *api.GetStatusResponse {
	status := &api.GetStatusResponse{}
	must(0, protojson.Unmarshal([]byte(r.ruche("admin", "status", "--wait", "--json")), status))(r.t)
	return status
}

func (r *chartRelease) readyNodes() []*pod {
	return slices.DeleteFunc(r.current("node"), func(p *pod) bool { return !p.ready })
}

// awaitNodes waits until the pods are ready, and the cluster has just those as its voters.
func (r *chartRelease) awaitNodes(count int) {
	r.t.Helper()
	r.await(fmt.Sprint(count, " nodes are ready"), func() bool { return len(r.readyNodes()) == count && len(r.current("node")) == count })
	r.await("the cluster has no other nodes", func() bool { return len(r.status().Nodes) == count })
}

// startCold has one machine at first, so one pod starts well before the others. Its probes must allow that.
func (r *chartRelease) startCold() {
	r.addMachines("m1")
	r.helm("install", "ruche", r.chart, "--disable-openapi-validation", "--values", "values.yaml")
	r.await("a pod passes its startup probe", func() bool { return slices.ContainsFunc(r.current("node"), func(p *pod) bool { return p.live }) })
	if len(r.current("node")) > 1 || len(r.readyNodes()) > 0 {
		r.t.Error("nodes share a machine, or one is ready by itself")
	}
	r.addMachines("m2", "m3", "m4", "m5")
	r.awaitNodes(3)
}

func (r *chartRelease) generatedSecrets() []map[string][]byte {
	return []map[string][]byte{r.secret("ruche-cluster"), r.secret("ruche-operator"), r.secret("ruche-ca")}
}

// storeToken puts what a command prints in a Secret.
func (r *chartRelease) storeToken(secret string, command ...string) {
	r.create(coreAPI+"/secrets", `{"metadata": {"name": %q}, "stringData": {"token": %q}}`, secret, strings.TrimSpace(r.ruche(command...)))
}

// startLoad runs a client that knows only the Service. If a write fails or its lease ends, it exits, which fails the test.
func (r *chartRelease) startLoad() {
	r.storeToken("alice", "agent", "add", "alice")
	r.create(coreAPI+"/pods", `{"metadata": {"name": "load", "labels": {"app.kubernetes.io/component": "load"}}, "spec": {
		"automountServiceAccountToken": false,
		"securityContext": {"runAsNonRoot": true, "runAsUser": 1000, "runAsGroup": 1000, "fsGroup": 1000, "seccompProfile": {"type": "RuntimeDefault"}},
		"containers": [{"name": "load", "image": "load:test", "command": ["e2e"],
			"securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
			"env": [{"name": %q, "value": %q}, {"name": "RUCHE_ENDPOINTS", "value": "https://%s:7420"}, {"name": "RUCHE_CA", "value": "/ca/ca.crt"},
				{"name": "RUCHE_TOKEN", "valueFrom": {"secretKeyRef": {"name": "alice", "key": "token"}}}],
			"volumeMounts": [{"name": "ca", "mountPath": "/ca"}]}],
		"volumes": [{"name": "ca", "projected": {"sources": [{"secret": {"name": "ruche-tls", "items": [{"key": "ca.crt", "path": "ca.crt"}]}}]}}]}}`,
		roleVariable, lightLoadRole, serviceHost("ruche"))
	r.await("the load runs", func() bool { return len(r.current("load")) == 1 })
	r.load = r.current("load")[0]
	r.awaitWrites()
}

func (r *chartRelease) acknowledged() []string { return acknowledgedBy(r.load.process) }

func (r *chartRelease) awaitWrites() {
	r.t.Helper()
	before := len(r.acknowledged())
	r.await("the load has written more", func() bool { return len(r.acknowledged()) > before+2*loadWriters })
}

func (r *chartRelease) checkKeys(want []string) {
	r.t.Helper()
	checkLoadKeys(r.t, r.ruche("keys", "--values", "--json"), want)
}

// restartInTurn changes the pod template and the cluster secret, and adds names to the certificate.
func (r *chartRelease) restartInTurn() {
	old := r.current("node")
	r.change(http.MethodDelete, coreAPI+"/secrets/ruche-cluster", "")
	r.upgrade("extraArgs={--min-free=128MiB},tls.extraNames={ruche.example.com,192.0.2.7}")
	isDown := func(p *pod) bool { return p.lastReady.IsZero() || !p.stopping.IsZero() }
	for _, p := range slices.Backward(old) {
		r.await(p.Metadata.Name+" has been stopped", func() bool {
			if len(slices.DeleteFunc(r.current("node"), isDown)) < 2 {
				r.t.Fatal("two nodes are down at once")
			}
			return p.gone
		})
	}
	r.awaitNodes(3)
	r.awaitWrites()
	for _, name := range []string{"ruche.example.com", "192.0.2.7", "localhost"} {
		req := must(http.NewRequest(http.MethodGet, r.current("node")[0].url("https", "client", "/livez"), nil))(r.t)
		if status, body := send(r.clientTrusting(r.secret("ruche-tls")["ca.crt"], name), req); status != http.StatusOK {
			r.t.Errorf("as %s, a node gave %d: %s", name, status, body)
		}
	}
}

// loseAVolume takes the coordinator's. While that node is away, the disruption budget must protect the others.
func (r *chartRelease) loseAVolume() {
	before := r.status()
	i := slices.IndexFunc(r.current("node"), func(p *pod) bool { return p.Metadata.Name == before.Coordinator })
	lost, other := r.current("node")[i], r.current("node")[(i+1)%3].Metadata.Name
	mayEvict := func() bool {
		return r.try(http.MethodPost, coreAPI+"/pods/"+other+"/eviction?dryRun=All",
			fmt.Sprintf(`{"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": %q}}`, other), nil) == http.StatusCreated
	}
	r.await("one node may be evicted", mayEvict)

	lost.crash()
	must(0, os.RemoveAll(lost.folders["data"]))(r.t)
	r.outOfStorage = true
	r.change(http.MethodDelete, coreAPI+"/persistentvolumeclaims/data-"+before.Coordinator, "")
	r.change(http.MethodDelete, coreAPI+"/pods/"+before.Coordinator, "")
	r.await("no second node may be evicted", func() bool { return lost.gone && !mayEvict() })
	r.outOfStorage = false
	r.awaitNodes(3)
	r.awaitWrites()

	after := r.status()
	idOf := func(status *api.GetStatusResponse) string {
		return status.Nodes[slices.IndexFunc(status.Nodes, func(n *api.Node) bool { return n.Name == before.Coordinator })].Id
	}
	if after.Header.ClusterId != before.Header.ClusterId || idOf(after) == idOf(before) {
		r.t.Errorf("want the same cluster with a new node; it was %v, and is %v", before, after)
	}
}

// rotateCA finishes at once, since clients trust the chart's certificate.
func (r *chartRelease) rotateCA() {
	r.ruche("admin", "rotate-ca")
	r.ruche("admin", "rotate-ca", "--finish")
	r.awaitWrites()
}

// scale leaves the last node as the coordinator, which is the hard case for the next to remove it.
func (r *chartRelease) scale(count int) {
	staying, certificate := r.current("node")[:3], r.secret("ruche-tls")
	r.upgrade(fmt.Sprint("replicas=", count))
	r.awaitNodes(count)
	r.ruche("admin", "transfer", fmt.Sprint("ruche-", count-1))
	r.awaitWrites()
	if !slices.Equal(staying, r.current("node")[:3]) || !reflect.DeepEqual(certificate, r.secret("ruche-tls")) {
		r.t.Error("scaling restarted a node, or changed the certificate")
	}
}

func (r *chartRelease) runWorkers() {
	r.storeToken("builders", "enrolment", "create", "builder-", "--ttl", "365d", "--grant", "take=queue:builds")
	r.storeToken("metrics", "agent", "add", "prometheus", "--grant", "read=queue:*")
	r.upgrade("worker.enabled=true")
	var scraped atomic.Value
	scrape := r.scraper("ruche")
	awaitWorkers := func(workers, running int) {
		r.t.Helper()
		r.await(fmt.Sprintf("%d workers run %d tasks", workers, running), func() bool {
			text := scrape(r.current("node")[0])
			scraped.Store(text)
			return len(r.current("worker")) == workers &&
				slices.Equal(selectSeries(text, "ruche_queue_tasks", "queue=builds,state=accepted"), []string{fmt.Sprint(running)})
		})
	}
	awaitWorkers(1, 0)
	if limit := fmt.Sprintf("\nruche_memory_limit_bytes %g\n", float64(2<<30)); !strings.Contains(scraped.Load().(string), limit) {
		r.t.Errorf("the node's metrics lack %q", limit)
	}
	r.serveExternalMetrics(&scraped)

	r.ruche("agent", "add", "planner")
	r.finish(r.exec(r.current("node")[0].container, "sh", "-c",
		`for i in 1 2 3 4 5 6 7; do echo '{"body": "'$i'"}'; done | ruche submit - --job build --queue builds --as planner`))
	awaitWorkers(3, 6)

	drained := r.current("worker")[0]
	r.change(http.MethodDelete, coreAPI+"/pods/"+drained.Metadata.Name, "")
	r.await("a worker drains", func() bool { return strings.Contains(drained.stderr(), "for 2 tasks to finish") })
	// The pod that replaces it takes the last task.
	awaitWorkers(4, 7)
	r.write(filepath.Join(r.image, "gate"), "")
	awaitWorkers(1, 0)
	results := r.ruche("job", "results", "build", "--as", "planner")
	if strings.Count(results, "attempt 1 on ") != 7 || strings.Count(results, drained.Metadata.Name) != 2 {
		r.t.Errorf("want seven first attempts, two of them on %s:\n%s", drained.Metadata.Name, results)
	}
}

// backUp makes a Job from the CronJob, as kubectl create job --from does.
func (r *chartRelease) backUp() {
	var cron struct {
		Spec struct {
			JobTemplate struct{ Spec json.RawMessage }
		}
	}
	r.get(batchAPI+"/cronjobs/ruche-backup-daily", &cron)
	r.create(batchAPI+"/jobs", `{"metadata": {"name": "backup-now"}, "spec": %s}`, cron.Spec.JobTemplate.Spec)
	r.awaitJob("backup-now")
}

func (r *chartRelease) awaitJob(name string) {
	r.await("the Job "+name+" has succeeded", func() bool {
		var job struct{ Status struct{ Succeeded int } }
		r.get(batchAPI+"/jobs/"+name, &job)
		return job.Status.Succeeded > 0
	})
}

// restore takes the manual's steps, and tries to skip one.
func (r *chartRelease) restore() {
	old := r.status().Header.ClusterId
	r.current("worker")[0].crash()
	r.helm("uninstall", "ruche")
	r.await("the nodes have stopped", func() bool { return len(r.current("node")) == 0 })
	install := []string{"install", "ruche", r.chart, "--disable-openapi-validation", "--values", "values.yaml", "--set", "restore=daily"}
	if early := r.startHelm(install...); early.wait() == 0 || !strings.Contains(early.stderr(), "the old cluster would come back") {
		r.t.Fatalf("a restore beside the old volumes gave: %s", early.stderr())
	}
	claims := coreAPI + "/persistentvolumeclaims?labelSelector=app.kubernetes.io/instance=ruche,app.kubernetes.io/component=node"
	r.change(http.MethodDelete, claims, "")
	r.await("the nodes' volumes have gone", func() bool {
		var list struct{ Items []any }
		r.get(claims, &list)
		return len(list.Items) == 0
	})
	r.helm(install...)
	r.awaitJob("ruche-restore")
	r.upgrade("restore=")
	r.awaitNodes(3)
	if r.status().Header.ClusterId == old {
		r.t.Error("the old cluster is back")
	}
}

func (r *chartRelease) checkNoSecretShows() {
	secrets := []string{"PRIVATE KEY", string(r.secret("ruche-cluster")["secret"])}
	for _, name := range []string{"ruche-operator", "builders"} {
		secrets = append(secrets, string(r.secret(name)["token"]))
	}
	for _, p := range r.pods {
		shown := fmt.Sprint(p.Spec, p.stdout(), p.stderr())
		if secretInLog.MatchString(shown) || slices.ContainsFunc(secrets, func(secret string) bool { return strings.Contains(shown, secret) }) {
			r.t.Errorf("the spec or the log of %s holds a secret:\n%s", p.Metadata.Name, shown)
		}
	}
}

func TestTheChartSaysWhatIsWrongWithItsValues(t *testing.T) {
	t.Parallel()
	if _, err := exec.LookPath("helm"); err != nil {
		t.Skip("needs helm")
	}
	s := newShell(t).with("KUBECONFIG=" + os.DevNull)
	render := func(settings string) *process {
		return s.launch(s.program("helm", "template", "ruche", must(filepath.Abs(chartFolder))(t), "--set", "image=ruche:test,tls.secret=own", "--set", settings))
	}
	const worker = "worker.enabled=true,worker.image=w,worker.command={cat},worker.enrolmentSecret=e,worker.autoscaling.enabled=true,"
	for settings, want := range map[string]string{
		"image=":                       "set image to",
		"replicas=2":                   "replicas",
		"replica=3":                    "'replica' not allowed",
		"resources.limits.memory=null": "memory",
		"tls.extraNames={a.example}":   "put the names in your own",
		"worker.enabled=true":          "a worker needs worker.image",
		worker + "worker.queue=a/b":    "cannot be a label's value",
		worker + "worker.queue=a,serviceMonitor.enabled=true": "needs serviceMonitor.tokenSecret",
	} {
		if p := render(settings); p.wait() == 0 || !strings.Contains(p.stderr(), want) {
			t.Errorf("with %s, want an error with %q, and have: %s", settings, want, p.stderr())
		}
	}
	// Tools that only render the chart need it to be the same every time.
	if rendered := succeeded(render("clusterSecret=a,operatorTokenSecret=b")); strings.Contains(rendered, "kind: Secret") {
		t.Errorf("given every Secret, the chart still makes one:\n%s", rendered)
	}
}
