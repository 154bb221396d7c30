//go:build system && unix

package e2e

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ruchehq/ruche/api"
)

func TestUpgradingFromTheLastReleaseUnderLoadLosesNothing(t *testing.T) {
	t.Parallel()
	release := buildLastRelease(t)
	u := &upgrade{mixedCluster: newMixedCluster(newShell(t), release)}
	u.state = storeOldState(u.mixedCluster)
	u.load = startOldLoad(u.mixedCluster)
	n1, n2, n3 := u.nodes[0], u.nodes[1], u.nodes[2]

	t.Log("n1 is upgraded, and gets a snapshot that the release wrote")
	u.lead(n2)
	u.replaceAndInstallSnapshot(n1, binary)
	u.checkMixed(n2)
	u.checkMixed(n1)

	t.Log("n2 is upgraded while it leads")
	u.lead(n2)
	u.replace(n2, binary)
	u.checkMixed(n3)

	t.Log("n3 is upgraded, which raises no level")
	u.replace(n3, binary)
	u.lead(n1)
	u.checkLevel2IsOff()
	u.checkOldBuildRestoresBackup()

	t.Log("n3 is rolled back, and gets a snapshot that this build wrote")
	u.replaceAndInstallSnapshot(n3, release.ruche)
	u.checkMixed(n1)
	u.checkMixed(n3)

	t.Log("n3 is killed while it leads, and comes back upgraded")
	n3.kill()
	u.serveWith(binary, n3)
	u.awaitLevels()
	u.load.awaitMore()

	t.Log("the level is raised")
	u.raiseLevel()
	u.checkOldBuildRefuses(n2)
	u.state.checkKept()

	t.Log("every node restarts")
	u.load.whileNotSending(func() {
		for _, n := range u.nodes {
			n.kill()
		}
		for _, n := range u.nodes {
			u.serveWith(binary, n)
		}
	})
	u.awaitHealthy()
	u.load.awaitMore()
	u.state.checkKept()
	u.load.stopAndCheck()
	u.state.checkRequeue(u.mixedCluster)
	u.verify()
}

type upgrade struct {
	*mixedCluster
	state *oldState
	load  *oldLoad
}

// replace restarts a node from another binary.
func (u *upgrade) replace(n *node, path string) {
	u.t.Helper()
	u.stop(n)
	u.serveWith(path, n)
	u.awaitLevels()
}

// replaceAndInstallSnapshot keeps the node away until the others have dropped the log that it lacks.
func (u *upgrade) replaceAndInstallSnapshot(n *node, path string) {
	u.t.Helper()
	u.stop(n)
	leader, _, _ := u.leader()
	// The log keeps at least 32 entries from before a snapshot. The first snapshot to end may have begun before these.
	u.load.awaitCommits(40)
	u.forceSnapshot(leader)
	u.forceSnapshot(leader)
	u.serveWith(path, n)
	u.awaitLevels()
	u.load.await(n.name+" has installed a snapshot", func() bool {
		return strings.Contains(n.stderr(), "Installed remote snapshot")
	})
}

// forceSnapshot grows the log until a node has finished another snapshot.
func (u *upgrade) forceSnapshot(n *node) {
	u.t.Helper()
	snapshots := func() []string {
		return must(filepath.Glob(filepath.Join(n.dataDir, "snapshots", "*[0-9]")))(u.t)
	}
	before, operator := snapshots(), u.connect(u.operatorToken)
	padding := func(*api.Entry) (string, error) { return strings.Repeat("x", 32<<10), nil }
	u.load.await(n.name+" has taken a snapshot", func() bool {
		must(operator.Update(u.t.Context(), "padding", padding))(u.t)
		return slices.ContainsFunc(snapshots(), func(path string) bool { return !slices.Contains(before, path) })
	})
}

// checkMixed lets one node lead a cluster that has both builds.
func (u *upgrade) checkMixed(leader *node) {
	u.t.Helper()
	u.lead(leader)
	u.load.awaitMore()
	u.checkLevel2IsOff()
	u.state.checkKept()
	if p := u.start("admin", "upgrade"); p.wait() == 0 || !strings.Contains(p.stderr(), api.ReasonUnsafeChange) {
		u.t.Fatalf("with a node of the last release, admin upgrade gave: %s%s", p.stdout(), p.stderr())
	}
	u.verify()
}

// checkLevel2IsOff tries a new operation, and a new field of an old one, through each node.
func (u *upgrade) checkLevel2IsOff() {
	u.t.Helper()
	ctx := u.t.Context()
	for _, n := range u.nodes {
		err := n.post(ctx, u.operatorToken, &api.PurgeRequest{Job: "done", Sender: "planner"}, &api.PurgeResponse{})
		if api.ReasonOf(err) != api.ReasonUnavailableOperation {
			u.t.Errorf("at level 1, Purge through %s gave %v", n.name, err)
		}
		// The last release calls a field that it does not know invalid.
		_, err = u.connect(u.operatorToken, n).Put(ctx, level2Put())
		if reason := api.ReasonOf(err); reason != api.ReasonUnavailableOperation && reason != api.ReasonInvalid {
			u.t.Errorf("at level 1, a Put with discardOnConflict through %s gave %v", n.name, err)
		}
		if level := u.status(n).Level; level != 1 {
			u.t.Fatalf("%s says that the cluster went to level %d by itself", n.name, level)
		}
	}
}

// checkOldBuildRestoresBackup tries the only way back that is left once the level has been raised.
func (u *upgrade) checkOldBuildRestoresBackup() {
	u.t.Helper()
	u.run("admin", "backup", "level1.backup")
	restored := u.newNode("restored")
	token := u.oldField("operatorToken", append([]string{"admin", "restore", "level1.backup"}, restored.flags()...)...)
	u.serveWith(u.release.ruche, restored)
	defer restored.kill()
	asker := u.as(token)
	asker.shell = asker.with("RUCHE_ENDPOINTS=" + restored.url())
	if plan := asker.runOld("get", "plan"); plan != "Draft A" {
		u.t.Errorf("the restored plan is %q", plan)
	}
}

func level2Put() *api.PutRequest {
	return &api.PutRequest{Key: "level2", Parent: new(uint64), DiscardOnConflict: true}
}

func (u *upgrade) raiseLevel() {
	u.t.Helper()
	if said := u.run("admin", "upgrade"); !strings.Contains(said, "from 1 to 2") {
		u.t.Fatalf("admin upgrade said: %s", said)
	}
	must(u.connect(u.operatorToken).Put(u.t.Context(), level2Put()))(u.t)
	u.verify()
}

// checkOldBuildRefuses also shows that the attempt does the folder no harm.
func (u *upgrade) checkOldBuildRefuses(n *node) {
	u.t.Helper()
	u.stop(n)
	p := u.startOld("serve", "--data-dir", n.dataDir)
	if code := p.wait(); code == 0 || !strings.Contains(p.stderr(), "upgrade ruche") {
		u.t.Errorf("on a folder at level 2, the last release exited with %d:\n%s", code, p.stderr())
	}
	u.serveWith(binary, n)
	u.awaitLevels()
}
