//go:build system && unix

package e2e

import (
	"encoding/json"
	"strings"
	"syscall"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
)

// mixedCluster is a cluster that the last release founded. Each node runs that build or this one.
// Its shell runs this build's command line, and the methods named "old" run the release's.
type mixedCluster struct {
	*cluster
	release release
}

func newMixedCluster(s shell, r release) *mixedCluster {
	// Snapshots come so often that a node which has been away gets one from its coordinator.
	c := &mixedCluster{&cluster{shell: s.with("RUCHE_SNAPSHOT_AFTER=32KiB")}, r}
	for _, name := range []string{"n1", "n2", "n3"} {
		n := c.newNode(name)
		if len(c.nodes) == 0 {
			c.operatorToken = c.oldField("operatorToken", append([]string{"admin", "init"}, n.flags()...)...)
		} else {
			c.runOld(append([]string{"admin", "join", c.oldField("token", "admin", "invite")}, n.flags()...)...)
		}
		c.nodes = append(c.nodes, n)
		c.shell = c.with("RUCHE_TOKEN="+c.operatorToken, "RUCHE_ENDPOINTS="+strings.Join(urls(c.nodes), ","))
		c.serveWith(r.ruche, n)
	}
	c.awaitHealthy()
	return c
}

// as returns the cluster as the holder of a token sees it.
func (c *mixedCluster) as(token string) *mixedCluster {
	return &mixedCluster{&cluster{shell: c.with("RUCHE_TOKEN=" + token), nodes: c.nodes}, c.release}
}

func (c *mixedCluster) startOld(args ...string) *process {
	c.t.Helper()
	return c.launch(c.program(c.release.ruche, args...))
}

// runOld runs a command that must succeed, and returns its standard output.
func (c *mixedCluster) runOld(args ...string) string {
	c.t.Helper()
	p := c.startOld(args...)
	if code := p.wait(); code != 0 {
		c.t.Fatalf("the last release's ruche %q exited with %d:\n%s%s", args, code, p.stdout(), p.stderr())
	}
	return p.stdout()
}

func (c *mixedCluster) oldField(name string, args ...string) string {
	c.t.Helper()
	var fields map[string]any
	if err := json.Unmarshal([]byte(c.runOld(append(args, "--json")...)), &fields); err != nil {
		c.t.Fatal(err)
	}
	value, _ := fields[name].(string)
	return value
}

// oldReply runs a command with --json, and decodes its output.
func oldReply[Reply proto.Message](c *mixedCluster, reply Reply, args ...string) Reply {
	c.t.Helper()
	if err := protojson.Unmarshal([]byte(c.runOld(append(args, "--json")...)), reply); err != nil {
		c.t.Fatal(err)
	}
	return reply
}

// serveWith starts a node from one build's binary, and waits until it listens.
func (c *mixedCluster) serveWith(path string, n *node) {
	c.t.Helper()
	n.process = c.launch(c.program(path, "serve", "--data-dir", n.dataDir))
	eventually(c.t, n.name+" listens", func() bool { return !n.running() || strings.Contains(n.stderr(), n.url()) })
	if !n.running() {
		c.t.Fatalf("%s did not start", n.name)
	}
}

// stop ends a node as a service manager does.
func (c *mixedCluster) stop(n *node) {
	c.t.Helper()
	n.signal(syscall.SIGTERM)
	if code := n.wait(); code != 0 {
		c.t.Fatalf("%s exited with %d", n.name, code)
	}
}

// awaitLevels waits until all nodes are healthy, and the cluster knows the feature level of each one's build.
func (c *mixedCluster) awaitLevels() {
	c.t.Helper()
	c.awaitHealthy()
	eventually(c.t, "the cluster knows each node's build", func() bool {
		levels := map[string]uint32{}
		for _, n := range c.status().Nodes {
			levels[n.Name] = n.Level
		}
		for _, n := range c.nodes {
			if isOld := n.cmd.Path == c.release.ruche; isOld != (levels[n.name] == 1) {
				return false
			}
		}
		return true
	})
}

func (c *mixedCluster) lead(n *node) {
	c.t.Helper()
	c.runOld("admin", "transfer", n.name)
}

// verify wants one digest from all three nodes.
func (c *mixedCluster) verify() {
	c.t.Helper()
	verified := oldReply(c, &api.VerifyReplicasResponse{}, "admin", "verify")
	if !verified.Agree || len(verified.Replicas) != len(c.nodes) {
		c.t.Fatalf("the nodes' states are not the same: %v", verified)
	}
}
