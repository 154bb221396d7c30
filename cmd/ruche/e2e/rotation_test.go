//go:build system && unix

package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/ruchehq/ruche/api"
)

// savedCA returns the CA of the only cluster in a saved context.
func savedCA(t *testing.T, path string) (ca string) {
	var saved struct {
		Clusters map[string]struct{ CA string }
	}
	if err := json.Unmarshal(must(os.ReadFile(path))(t), &saved); err != nil {
		t.Fatal(err)
	}
	for _, cluster := range saved.Clusters {
		ca += cluster.CA
	}
	return ca
}

func (n *node) ca(t *testing.T) string {
	return string(must(os.ReadFile(filepath.Join(n.dataDir, "ca.pem")))(t))
}

func TestTheCAIsRotatedUnderLoadAndThroughKills(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	leader, _, followers := c.leader()
	old, copied, elsewhere := leader.ca(t), filepath.Join(c.home, "copy.pem"), filepath.Join(c.home, "elsewhere.json")
	if err := os.WriteFile(copied, []byte(old), 0o600); err != nil {
		t.Fatal(err)
	}
	other := c.with("RUCHE_CONTEXT=" + elsewhere)
	c.run("context", "export", "cluster.json")
	other.run("context", "import", "cluster.json")
	load := c.with(roleVariable+"="+loadRole, "RUCHE_TOKEN="+c.addAgent("writer"))
	writer := c.launch(load.program(os.Args[0]))
	c.with("RUCHE_TOKEN="+c.addAgent("worker"), "RUCHE_CA="+copied).start("work", "--queue", "q", "--", "sh", "-c", `cat "$RUCHE_CA"`)
	eventually(t, "the load runs", func() bool { return strings.Contains(writer.stdout(), "load/") })

	// A node that is down keeps a rotation from beginning.
	followers[0].kill()
	eventually(t, "the node is missed", func() bool { return strings.Contains(c.run("admin", "status"), "unreachable") })
	refused := c.start("admin", "rotate-ca", "--timeout", "1s")
	if refused.wait() == 0 || !strings.Contains(refused.stderr(), "first start or remove "+followers[0].name) || c.status().CaRotating {
		t.Fatalf("with a node down, it said: %s", refused.stderr())
	}

	// Begun regardless, the rotation waits with the key handed out. The command and the coordinator are then killed.
	must(c.connect(c.operatorToken).RotateCA(t.Context(), &api.RotateCARequest{}))(t)
	waiting := c.start("admin", "rotate-ca")
	eventually(t, "the key is handed out", func() bool {
		_, err := os.Stat(filepath.Join(followers[1].dataDir, "ca.next"))
		return err == nil
	})
	if status := c.run("admin", "status"); !strings.Contains(status, "ALARM: the CA cannot be replaced while "+followers[0].name) {
		t.Errorf("the status is:\n%s", status)
	}
	waiting.kill()
	leader.kill()
	c.serve(followers[0])
	c.serve(leader)
	c.awaitHealthy()

	ca := c.field("ca", "admin", "rotate-ca")
	for _, n := range c.nodes {
		if n.ca(t) != ca || ca == old {
			t.Errorf("%s does not have the new CA", n.name)
		}
	}
	if other.run("admin", "status"); savedCA(t, elsewhere) != ca {
		t.Error("a saved context has not changed to the new CA")
	}
	if stale := c.start("admin", "status", "--ca", copied); stale.wait() != 0 ||
		!strings.Contains(stale.stderr(), "replaced the CA in "+copied) || !strings.Contains(stale.stdout(), "rotate-ca --finish") {
		t.Errorf("with a copy of the old CA, it said: %s%s", stale.stdout(), stale.stderr())
	}
	eventually(t, "a worker gives its programs the new CA", func() bool {
		job := fmt.Sprint("j", time.Now().UnixNano())
		c.run("send", "queue:q", "--job", job, "--body", "x")
		return strings.Contains(c.run("job", "results", job, "--follow", "--json"), strings.Split(ca, "\n")[1])
	})
	c.run("admin", "rotate-ca", "--finish")
	if c.status().OldCaServed {
		t.Error("the old CA is still served")
	}
	c.run("admin", "operator-token", "--data-dir", leader.dataDir)

	written := writer.stdout()
	eventually(t, "the load goes on", func() bool { return !writer.running() || writer.stdout() != written })
	if !writer.running() {
		t.Errorf("a call failed: %s", writer.stderr())
	}
}
