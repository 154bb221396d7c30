//go:build system

package e2e

import (
	"bytes"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

const (
	kubeURL       = "https://127.0.0.1:6443"
	kubeNamespace = "agents"

	coreAPI  = "/api/v1/namespaces/" + kubeNamespace
	appsAPI  = "/apis/apps/v1/namespaces/" + kubeNamespace
	batchAPI = "/apis/batch/v1/namespaces/" + kubeNamespace
)

// kube is a real Kubernetes control plane, on an engine's private network: etcd, the API server, the controllers and the scheduler.
// The test stands in for the kubelets, a storage driver and DNS, whose work is done while it waits in [kube.await].
type kube struct {
	*engine
	token, certFile, keyFile, configFile string
	client                               *http.Client

	// pods has every pod that was ever started, by its uid.
	pods map[string]*pod
	// volumes has the folder of each volume claim, by its uid.
	volumes map[string]string
	// outOfStorage leaves new claims without a volume.
	outOfStorage bool
	synced       time.Time
}

func newKube(t *testing.T) *kube {
	k := &kube{
		engine: newEngine(newSite(t), "etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "helm"), token: rand.Text(),
		pods: map[string]*pod{}, volumes: map[string]string{},
	}
	k.certFile, k.keyFile, k.configFile = filepath.Join(k.home, "kube.crt"), filepath.Join(k.home, "kube.key"), filepath.Join(k.home, "kubeconfig")
	supply(t, k.certFile, k.keyFile, time.Now().Add(time.Hour))
	k.client = k.clientTrusting(must(os.ReadFile(k.certFile))(t), "")
	k.write(filepath.Join(k.home, "tokens.csv"), k.token+",admin,admin,system:masters\n")
	k.write(k.configFile, fmt.Sprintf(`{"apiVersion": "v1", "kind": "Config", "current-context": "test",
		"clusters": [{"name": "test", "cluster": {"server": %q, "certificate-authority": %q}}],
		"users": [{"name": "test", "user": {"token": %q}}],
		"contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": %q}}]}`, kubeURL, k.certFile, k.token, kubeNamespace))

	k.startTool("etcd", "--data-dir=etcd", "--unsafe-no-fsync", "--listen-client-urls=http://127.0.0.1:2379", "--advertise-client-urls=http://127.0.0.1:2379")
	server := k.startTool("kube-apiserver", "--etcd-servers=http://127.0.0.1:2379", "--bind-address=127.0.0.1", "--advertise-address=10.77.0.254",
		"--tls-cert-file="+k.certFile, "--tls-private-key-file="+k.keyFile, "--token-auth-file=tokens.csv", "--service-cluster-ip-range=10.96.0.0/24",
		"--service-account-issuer=test", "--service-account-key-file="+k.certFile, "--service-account-signing-key-file="+k.keyFile,
		"--disable-admission-plugins=TaintNodesByCondition", "--watch-cache=false", "--enable-priority-and-fairness=false")
	eventually(t, "the API server is ready", func() bool {
		if !server.running() {
			t.Fatal("the API server stopped")
		}
		return k.try(http.MethodGet, "/readyz", "", nil) == http.StatusOK
	})
	k.startTool("kube-controller-manager", "--kubeconfig="+k.configFile, "--leader-elect=false", "--secure-port=0", "--kube-api-qps=200",
		"--controllers=statefulset,deployment,replicaset,job,endpointslice,disruption,horizontalpodautoscaling,serviceaccount,pvc-protection,garbagecollector",
		"--horizontal-pod-autoscaler-sync-period=500ms", "--horizontal-pod-autoscaler-downscale-stabilization=1s")
	// No claim is ever bound, so the scheduler must not wait for that.
	k.write(filepath.Join(k.home, "scheduler.json"), fmt.Sprintf(`{"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration",
		"clientConnection": {"kubeconfig": %q}, "leaderElection": {"leaderElect": false}, "profiles": [{"plugins": {"multiPoint": {"disabled":
			[{"name": "VolumeBinding"}, {"name": "VolumeRestrictions"}, {"name": "VolumeZone"}, {"name": "NodeVolumeLimits"}]}}}]}`, k.configFile))
	k.startTool("kube-scheduler", "--config=scheduler.json", "--secure-port=0")

	k.create("/api/v1/namespaces", `{"metadata": {"name": %q, "labels":
		{"pod-security.kubernetes.io/enforce": "restricted", "pod-security.kubernetes.io/warn": "restricted"}}}`, kubeNamespace)
	// The Prometheus Operator's own schema is not at hand, so any fields are accepted.
	k.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", `{"metadata": {"name": "servicemonitors.monitoring.coreos.com"},
		"spec": {"group": "monitoring.coreos.com", "scope": "Namespaced", "names": {"plural": "servicemonitors", "kind": "ServiceMonitor"},
		"versions": [{"name": "v1", "served": true, "storage": true,
			"schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}}]}}`)
	eventually(t, "the controllers run", func() bool { return k.find(coreAPI+"/serviceaccounts/default", nil) && k.find(monitorsAPI, nil) })
	return k
}

func (k *kube) addMachines(names ...string) {
	for _, name := range names {
		k.create("/api/v1/nodes", `{"metadata": {"name": %q, "labels": {"kubernetes.io/hostname": %[1]q}},
			"status": {"capacity": {"cpu": "8", "memory": "64Gi", "pods": "100"}}}`, name)
	}
}

// startTool gives a program of Kubernetes a lazier collector, which saves much of its processor time.
func (k *kube) startTool(args ...string) *process {
	cmd := k.atDesk(args...)
	cmd.Env = append(slices.Clone(cmd.Env), "GOGC=400")
	return k.launch(cmd)
}

// clientTrusting checks a server's certificate for serverName, if that is not empty.
func (e *engine) clientTrusting(ca []byte, serverName string) *http.Client {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(ca)
	transport := &http.Transport{DialContext: e.dial, TLSClientConfig: &tls.Config{RootCAs: roots, ServerName: serverName}}
	e.t.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport, Timeout: patience}
}

// send returns the reply's status and body. With no reply, those are 0 and the error.
func send(client *http.Client, req *http.Request) (status int, body []byte) {
	res, err := client.Do(req)
	if err == nil {
		defer res.Body.Close()
		body, err = io.ReadAll(res.Body)
	}
	if err != nil {
		return 0, []byte(err.Error())
	}
	return res.StatusCode, body
}

func (k *kube) request(method, path, body string) (int, []byte) {
	req := must(http.NewRequest(method, kubeURL+path, strings.NewReader(body)))(k.t)
	req.Header = http.Header{"Authorization": {"Bearer " + k.token}, "Content-Type": {"application/json"}}
	if method == http.MethodPatch {
		req.Header.Set("Content-Type", "application/merge-patch+json")
	}
	return send(k.client, req)
}

// try returns the status of a call, and decodes a good reply unless into is nil.
func (k *kube) try(method, path, body string, into any) int {
	status, reply := k.request(method, path, body)
	if status == http.StatusOK && into != nil {
		must(0, json.NewDecoder(bytes.NewReader(reply)).Decode(into))(k.t)
	}
	return status
}

func (k *kube) find(path string, into any) bool {
	return k.try(http.MethodGet, path, "", into) == http.StatusOK
}

func (k *kube) get(path string, into any) {
	k.t.Helper()
	if !k.find(path, into) {
		k.t.Fatal("cannot get", path)
	}
}

// change makes a call that must succeed.
func (k *kube) change(method, path, body string) {
	k.t.Helper()
	if status, reply := k.request(method, path, body); status/100 != 2 {
		k.t.Fatalf("%s %s: %d %s", method, path, status, reply)
	}
}

func (k *kube) create(path, format string, args ...any) {
	k.t.Helper()
	k.change(http.MethodPost, path, fmt.Sprintf(format, args...))
}

// secret returns nil if there is none.
func (k *kube) secret(name string) map[string][]byte {
	var secret struct{ Data map[string][]byte }
	k.find(coreAPI+"/secrets/"+name, &secret)
	return secret.Data
}

// await keeps the pods going until done reports true.
func (k *kube) await(what string, done func() bool) {
	k.t.Helper()
	eventually(k.t, what, func() bool {
		if time.Since(k.synced) < 200*time.Millisecond {
			return false
		}
		k.syncPods()
		k.syncDNS()
		k.synced = time.Now()
		return done()
	})
}

// finish is succeeded for a process that may need the pods to go on.
func (k *kube) finish(p *process) string {
	k.t.Helper()
	if p.running() {
		k.await(fmt.Sprint(p.cmd.Args, " has ended"), func() bool { return !p.running() })
	}
	return succeeded(p)
}

func (k *kube) startHelm(args ...string) *process {
	return k.startTool(append([]string{"helm", "--kubeconfig", k.configFile, "--namespace", kubeNamespace}, args...)...)
}

// helm fails at a warning too, which is how the API server reports an unknown field or a pod that is not restricted.
func (k *kube) helm(args ...string) {
	k.t.Helper()
	p := k.startHelm(args...)
	k.finish(p)
	if strings.Contains(p.stderr(), "Warning") {
		k.t.Fatalf("helm %q: %s", args, p.stderr())
	}
}
