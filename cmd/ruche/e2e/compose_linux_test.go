//go:build system

package e2e

import (
	"crypto/rand"
	"encoding/json"
	"maps"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
)

// imageUser is the user and the group of packaging/image/Dockerfile.
const imageUser = 65532

// composeProject is what docker-compose config makes of the file.
type composeProject struct {
	Secrets  map[string]struct{ File string }
	Services map[string]struct {
		Command, Tmpfs   []string
		Environment      map[string]string
		Healthcheck      struct{ Test []string }
		Volumes, Secrets []struct{ Source, Target string }
	}
}

func TestTheComposeFileFormsAClusterThatKeepsItsData(t *testing.T) {
	t.Parallel()
	e := newEngine(newSite(t), "docker-compose")
	e.write(filepath.Join(e.home, "compose.yaml"), string(must(os.ReadFile(repositoryRoot+"/packaging/compose/compose.yaml"))(t)))
	var project composeProject
	must(0, json.Unmarshal([]byte(e.script("docker-compose config --format json")), &project))(t)
	for _, secret := range project.Secrets {
		must(0, os.MkdirAll(filepath.Dir(secret.File), 0o700))(t)
		e.write(secret.File, rand.Text()+"\n")
		e.own(secret.File, 0, 0, 0o644)
	}

	volumes, nodes := map[string]string{}, map[string]*container{}
	up := func(name string) {
		service := project.Services[name]
		config := containerConfig{hostname: "container", command: append([]string{"ruche"}, service.Command...), uid: imageUser, gid: imageUser}
		for variable, value := range service.Environment {
			config.env = append(config.env, variable+"="+value)
		}
		for _, volume := range service.Volumes {
			if volumes[volume.Source] == "" {
				volumes[volume.Source] = e.folder(imageUser, imageUser, 0o755)
			}
			config.mounts = append(config.mounts, bindMount{volumes[volume.Source], volume.Target, false})
		}
		for _, secret := range service.Secrets {
			config.mounts = append(config.mounts, bindMount{project.Secrets[secret.Source].File, secret.Target, true})
		}
		for _, tmpfs := range service.Tmpfs {
			target, _, _ := strings.Cut(tmpfs, ":")
			config.mounts = append(config.mounts, bindMount{e.folder(imageUser, imageUser, 0o755), target, false})
		}
		nodes[name] = e.start(config)
		records := map[string]netip.Addr{}
		for name, node := range nodes {
			records[name] = node.address
		}
		e.records.Store(&records)
	}
	healthy := func(name string) bool {
		return e.exec(nodes[name], project.Services[name].Healthcheck.Test[1:]...).wait() == 0
	}
	names := slices.Sorted(maps.Keys(project.Services))
	awaitHealthy := func() {
		for _, name := range names {
			eventually(t, name+" is healthy", func() bool { return healthy(name) })
		}
	}

	up(names[0])
	if healthy(names[0]) {
		t.Error("one node is healthy by itself")
	}
	for _, name := range names[1:] {
		up(name)
	}
	awaitHealthy()
	succeeded(e.exec(nodes["n1"], "ruche", "agent", "add", "alice"))

	// A published port is reached as localhost.
	ca := must(os.ReadFile(filepath.Join(volumes["n1"], "node", "ca.pem")))(t)
	req := must(http.NewRequest(http.MethodGet, "https://"+nodes["n2"].address.String()+":7420/livez", nil))(t)
	if status, body := send(e.clientTrusting(ca, "localhost"), req); status != http.StatusOK {
		t.Errorf("as localhost, a node gave %d: %s", status, body)
	}

	for _, node := range nodes {
		node.signal(syscall.SIGTERM)
	}
	for _, name := range names {
		succeeded(nodes[name].process)
	}
	for _, name := range names {
		up(name)
	}
	awaitHealthy()
	if agents := succeeded(e.exec(nodes["n3"], "ruche", "agent", "list")); !strings.Contains(agents, "alice") {
		t.Errorf("after a restart, the agents are:\n%s", agents)
	}
}
