//go:build system

package e2e

import (
	"crypto/tls"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

type objectMeta struct {
	Name, UID, DeletionTimestamp string
	Labels                       map[string]string
}

// podObject has the fields of a pod that the chart uses.
type podObject struct {
	Metadata objectMeta
	Spec     struct {
		NodeName, Hostname, Subdomain, RestartPolicy string
		TerminationGracePeriodSeconds                int
		SecurityContext                              struct{ RunAsUser, RunAsGroup, FSGroup int }
		InitContainers, Containers                   []containerSpec
		Volumes                                      []volumeSpec
	}
}

type containerSpec struct {
	Command, Args []string
	EnvFrom       []struct{ ConfigMapRef struct{ Name string } }
	Env           []struct {
		Name, Value string
		ValueFrom   struct {
			FieldRef         struct{ FieldPath string }
			ResourceFieldRef struct{ Resource string }
			SecretKeyRef     secretKey
		}
	}
	Ports []struct {
		Name          string
		ContainerPort int
	}
	Resources    struct{ Limits struct{ Memory string } }
	VolumeMounts []struct {
		Name, MountPath string
		ReadOnly        bool
	}
	StartupProbe, LivenessProbe, ReadinessProbe *probeSpec
}

type secretKey struct{ Name, Key string }

type probeSpec struct {
	HTTPGet                                         struct{ Scheme, Port, Path string }
	PeriodSeconds, TimeoutSeconds, FailureThreshold int
}

type volumeSpec struct {
	Name                  string
	PersistentVolumeClaim *struct{ ClaimName string }
	Projected             *struct {
		DefaultMode os.FileMode
		Sources     []struct {
			Secret struct {
				Name  string
				Items []struct{ Key, Path string }
			}
		}
	}
}

// pod is the kubelet's record of one. Its containers run one after another, so it may have only one besides its init containers.
type pod struct {
	podObject
	*container
	spec    containerSpec
	waiting []containerSpec
	folders map[string]string
	// status is what the API server was last told.
	status              string
	live, ready, gone   bool
	lastReady, stopping time.Time
	crashed             bool
}

// crash kills it, and leaves it down.
func (p *pod) crash() {
	p.crashed = true
	p.kill()
}

// current returns the pods of one of the chart's components that have not ended, in the order of their names.
func (k *kube) current(component string) (pods []*pod) {
	for _, p := range k.pods {
		if !p.gone && p.Metadata.Labels["app.kubernetes.io/component"] == component {
			pods = append(pods, p)
		}
	}
	slices.SortFunc(pods, func(a, b *pod) int { return strings.Compare(a.Metadata.Name, b.Metadata.Name) })
	return pods
}

func (k *kube) syncPods() {
	var list struct{ Items []podObject }
	k.get(coreAPI+"/pods", &list)
	for _, object := range list.Items {
		p, deleted := k.pods[object.Metadata.UID], object.Metadata.DeletionTimestamp != ""
		switch {
		case object.Spec.NodeName == "":
		case p == nil && deleted:
			k.forget(object)
		case p == nil:
			k.startPod(object)
		case deleted:
			k.stopPod(p)
		case p.running():
			k.probePod(p)
		case !p.gone && !p.crashed:
			k.containerEnded(p)
		}
	}
}

// startPod leaves a pod for later if a volume is missing.
func (k *kube) startPod(object podObject) {
	p := &pod{podObject: object, waiting: slices.Concat(object.Spec.InitContainers, object.Spec.Containers), folders: map[string]string{}}
	for _, volume := range p.Spec.Volumes {
		p.folders[volume.Name] = k.prepareVolume(volume, p.Spec.SecurityContext.FSGroup)
		if p.folders[volume.Name] == "" {
			return
		}
	}
	k.pods[p.Metadata.UID] = p
	k.startNextContainer(p)
}

// prepareVolume returns its folder, which belongs to root and the pod's group, or "" if it is not there yet.
func (k *kube) prepareVolume(volume volumeSpec, group int) string {
	if volume.PersistentVolumeClaim != nil {
		var claim struct{ Metadata objectMeta }
		found := k.find(coreAPI+"/persistentvolumeclaims/"+volume.PersistentVolumeClaim.ClaimName, &claim)
		if found && k.volumes[claim.Metadata.UID] == "" && !k.outOfStorage {
			k.volumes[claim.Metadata.UID] = k.folder(0, group, 0o775|os.ModeSetgid)
		}
		return k.volumes[claim.Metadata.UID]
	}
	folder := k.folder(0, group, 0o775|os.ModeSetgid)
	if volume.Projected == nil {
		return folder
	}
	for _, source := range volume.Projected.Sources {
		data := k.secret(source.Secret.Name)
		if data == nil {
			return ""
		}
		files := map[string][]byte{}
		for _, item := range source.Secret.Items {
			files[item.Path] = data[item.Key]
		}
		if len(files) == 0 {
			files = data
		}
		for name, content := range files {
			must(0, os.WriteFile(filepath.Join(folder, name), content, volume.Projected.DefaultMode))(k.t)
		}
	}
	return folder
}

func (k *kube) startNextContainer(p *pod) {
	p.spec, p.waiting = p.waiting[0], p.waiting[1:]
	config := containerConfig{hostname: p.Metadata.Name, uid: p.Spec.SecurityContext.RunAsUser, gid: p.Spec.SecurityContext.RunAsGroup}
	if p.Spec.Subdomain != "" {
		config.hostname = p.Spec.Hostname + "." + serviceHost(p.Spec.Subdomain)
	}
	variables := k.variables(p)
	for name, value := range variables {
		config.env = append(config.env, name+"="+value)
	}
	entrypoint := p.spec.Command
	if entrypoint == nil {
		entrypoint = []string{"ruche"}
	}
	for _, word := range slices.Concat(entrypoint, p.spec.Args) {
		config.command = append(config.command, expandVariables(word, variables))
	}
	for _, m := range p.spec.VolumeMounts {
		config.mounts = append(config.mounts, bindMount{p.folders[m.Name], m.MountPath, m.ReadOnly})
	}
	p.container = k.start(config)
	k.report(p, "Running")
}

func serviceHost(name string) string { return name + "." + kubeNamespace + ".svc.cluster.local" }

var variableReference = regexp.MustCompile(`\$\(\w+\)`)

func expandVariables(text string, variables map[string]string) string {
	return variableReference.ReplaceAllStringFunc(text, func(reference string) string {
		if value, known := variables[strings.Trim(reference, "$()")]; known {
			return value
		}
		return reference
	})
}

func (k *kube) variables(p *pod) map[string]string {
	variables := map[string]string{}
	for _, source := range p.spec.EnvFrom {
		var configMap struct{ Data map[string]string }
		k.get(coreAPI+"/configmaps/"+source.ConfigMapRef.Name, &configMap)
		maps.Copy(variables, configMap.Data)
	}
	for _, v := range p.spec.Env {
		switch from := v.ValueFrom; {
		case from.FieldRef.FieldPath == "metadata.name":
			variables[v.Name] = p.Metadata.Name
		case from.ResourceFieldRef.Resource == "limits.memory":
			variables[v.Name] = fmt.Sprint(must(strconv.Atoi(strings.TrimSuffix(p.spec.Resources.Limits.Memory, "Gi")))(k.t) << 30)
		case from.SecretKeyRef.Name != "":
			variables[v.Name] = string(k.secret(from.SecretKeyRef.Name)[from.SecretKeyRef.Key])
		default:
			variables[v.Name] = expandVariables(v.Value, variables)
		}
	}
	return variables
}

// containerEnded fails the test where Kubernetes would restart a container, or fail a Job.
func (k *kube) containerEnded(p *pod) {
	succeeded(p.process)
	switch {
	case len(p.waiting) > 0:
		k.startNextContainer(p)
	case p.Spec.RestartPolicy == "Never":
		p.gone, p.ready = true, false
		k.report(p, "Succeeded")
	default:
		k.t.Fatalf("%s ended by itself", p.Metadata.Name)
	}
}

func (k *kube) stopPod(p *pod) {
	p.ready = false
	if p.running() {
		if p.stopping.IsZero() {
			p.stopping = time.Now()
			p.signal(syscall.SIGTERM)
		} else if time.Since(p.stopping) > time.Duration(p.Spec.TerminationGracePeriodSeconds)*time.Second {
			k.t.Fatalf("%s outlasted its grace period", p.Metadata.Name)
		}
		return
	}
	if !p.crashed {
		succeeded(p.process)
	}
	p.gone = true
	k.forget(p.podObject)
}

// forget confirms that a deleted pod has stopped.
func (k *kube) forget(p podObject) {
	k.try(http.MethodDelete, coreAPI+"/pods/"+p.Metadata.Name, fmt.Sprintf(`{"gracePeriodSeconds": 0, "preconditions": {"uid": %q}}`, p.Metadata.UID), nil)
}

// probePod asks more often than the probes' periods until a pod is ready, to save time.
func (k *kube) probePod(p *pod) {
	if readiness := p.spec.ReadinessProbe; readiness != nil && p.ready && time.Since(p.lastReady) < time.Duration(readiness.PeriodSeconds)*time.Second {
		k.report(p, "Running")
		return
	}
	p.live = p.live || k.probe(p, p.spec.StartupProbe) == http.StatusOK
	if !p.live {
		return
	}
	// No answer may only mean that the machine is busy.
	if status := k.probe(p, p.spec.LivenessProbe); status != http.StatusOK && status != 0 {
		k.t.Fatalf("the liveness probe of %s got %d", p.Metadata.Name, status)
	}
	if probe := p.spec.ReadinessProbe; k.probe(p, probe) == http.StatusOK {
		p.ready, p.lastReady = true, time.Now()
	} else if time.Since(p.lastReady) > time.Duration(probe.PeriodSeconds*probe.FailureThreshold)*time.Second {
		p.ready = false
	}
	k.report(p, "Running")
}

func (p *pod) url(scheme, portName, path string) string {
	for _, port := range p.spec.Ports {
		if port.Name == portName {
			return fmt.Sprintf("%s://%s:%d%s", strings.ToLower(scheme), p.address, port.ContainerPort, path)
		}
	}
	p.t.Fatalf("%s has no port named %s", p.Metadata.Name, portName)
	return ""
}

// probe returns the status, or 0 for no answer. Like the kubelet's, it dials the pod's address and checks no certificate.
func (k *kube) probe(p *pod, probe *probeSpec) int {
	if probe == nil {
		return http.StatusOK
	}
	transport := &http.Transport{DialContext: k.dial, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true}
	req := must(http.NewRequest(http.MethodGet, p.url(probe.HTTPGet.Scheme, probe.HTTPGet.Port, probe.HTTPGet.Path), nil))(k.t)
	status, _ := send(&http.Client{Transport: transport, Timeout: time.Duration(probe.TimeoutSeconds) * time.Second}, req)
	return status
}

func (k *kube) report(p *pod, phase string) {
	status := fmt.Sprintf(`{"metadata": {"uid": %q}, "status": {"phase": %q, "podIP": %[3]q, "podIPs": [{"ip": %[3]q}],
		"conditions": [{"type": "Ready", "status": %q}]}}`, p.Metadata.UID, phase, p.address, map[bool]string{true: "True", false: "False"}[p.ready])
	if status != p.status && k.try(http.MethodPatch, coreAPI+"/pods/"+p.Metadata.Name+"/status", status, nil) == http.StatusOK {
		p.status = status
	}
}

// syncDNS publishes what the EndpointSlice controller has found. In place of a proxy, a Service's name leads to any one of its pods.
func (k *kube) syncDNS() {
	var list struct {
		Items []struct {
			Metadata  objectMeta
			Endpoints []struct {
				Addresses  []netip.Addr
				Hostname   string
				Conditions struct{ Ready bool }
			}
		}
	}
	k.get("/apis/discovery.k8s.io/v1/namespaces/"+kubeNamespace+"/endpointslices", &list)
	records := map[string]netip.Addr{}
	for _, slice := range list.Items {
		service := serviceHost(slice.Metadata.Labels["kubernetes.io/service-name"])
		for _, i := range rand.Perm(len(slice.Endpoints)) {
			if endpoint := slice.Endpoints[i]; endpoint.Conditions.Ready {
				records[service] = endpoint.Addresses[0]
				records[endpoint.Hostname+"."+service] = endpoint.Addresses[0]
			}
		}
	}
	k.records.Store(&records)
}
