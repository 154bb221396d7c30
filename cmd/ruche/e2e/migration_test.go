//go:build system && unix

package e2e

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/tests/testhistory"
)

// migration is a cluster of one node at feature level 1. It has the folder that the first release wrote, and more history.
type migration struct {
	*cluster
	node    *node
	token   string
	history *testhistory.History
}

func newMigration(t *testing.T) *migration {
	m := &migration{cluster: &cluster{shell: newShell(t).with("RUCHE_MIN_FREE=0")}}
	m.node = m.newNode("n1")
	m.nodes = []*node{m.node}
	m.shell = m.with("RUCHE_ENDPOINTS="+m.node.url(), "RUCHE_CLIENT_ADDR="+m.node.clientAddr, "RUCHE_PEER_ADDR="+m.node.peerAddr)
	copyFolder(t, m.node.dataDir, "../testdata/format1/folder")
	m.serveFolder(m.node.dataDir)
	m.operatorToken = m.field("operatorToken", "admin", "operator-token", "--data-dir", m.node.dataDir)
	m.shell = m.with("RUCHE_TOKEN=" + m.operatorToken)
	m.token = m.addAgent("historian")
	m.history = testhistory.Store(t, m.connect(m.token), 20, 1)
	m.awaitHealthy()
	return m
}

func copyFolder(t *testing.T, to, from string) {
	t.Helper()
	if err := os.CopyFS(to, os.DirFS(from)); err != nil {
		t.Fatal(err)
	}
}

// serveFolder returns once the node listens, or has stopped.
func (m *migration) serveFolder(dataDir string) {
	n := m.node
	n.dataDir = dataDir
	m.serve(n)
	eventually(m.t, "the node listens", func() bool { return !n.running() || strings.Contains(n.stderr(), n.url()) })
}

// finish runs a node on a folder that an upgrade left, and repeats the upgrade if that had not been acknowledged.
func (m *migration) finish(dataDir string, acknowledged bool) {
	m.t.Helper()
	m.serveFolder(dataDir)
	if !m.node.running() {
		m.t.Fatalf("the node did not start on %s", dataDir)
	}
	operator, agent := m.connect(m.operatorToken), m.connect(m.token)
	defer operator.Close()
	defer agent.Close()
	if !acknowledged {
		must(operator.RaiseLevel(m.t.Context(), &api.RaiseLevelRequest{}))(m.t)
	}
	eventually(m.t, "the folder has been migrated", m.node.hasCheckpoint)
	m.history.Check(agent)
	if plan := must(operator.Get(m.t.Context(), &api.GetRequest{Key: "early/plan"}))(m.t); plan.Entry.Value != "Plan of early" {
		m.t.Errorf("the first release's key reads back as %v", plan)
	}
	if verified := must(operator.VerifyReplicas(m.t.Context(), &api.VerifyReplicasRequest{}))(m.t); !verified.Agree {
		m.t.Errorf("verify gave %v", verified)
	}
	m.node.kill()
}

// A stopped process has left on disk just what a kill would have. So this steps one upgrade forward, and keeps a copy of
// the folder each time that it has other files.
func TestAMigrationSurvivesAKillAtEachStep(t *testing.T) {
	t.Parallel()
	m := newMigration(t)
	n, operator := m.node, m.connect(m.operatorToken)
	dataDir, answered := n.dataDir, make(chan error, 1)
	go func() {
		_, err := operator.RaiseLevel(t.Context(), &api.RaiseLevelRequest{})
		answered <- err
	}()
	// acknowledged has a key for each copy.
	acknowledged, last := map[string]bool{}, ""
	for began, done := time.Now(), false; !done; n.signal(syscall.SIGCONT) {
		if time.Since(began) > patience {
			t.Fatalf("the folder is still at: %s", last)
		}
		time.Sleep(50 * time.Microsecond)
		isAnswered := len(answered) > 0
		n.suspend()
		if files := filesIn(t, dataDir); files != last {
			image := filepath.Join(t.TempDir(), "data")
			copyFolder(t, image, dataDir)
			acknowledged[image], last = isAnswered, files
		}
		done = n.hasCheckpoint() && len(must(os.ReadDir(filepath.Join(dataDir, "snapshots")))(t)) == 1
	}
	if err := <-answered; err != nil {
		t.Fatal(err)
	}
	n.kill()
	t.Logf("the upgrade went through %d states", len(acknowledged))
	for image, wasAcknowledged := range acknowledged {
		m.finish(image, wasAcknowledged)
	}
}

// suspend returns once every thread of the process has stopped.
func (p *process) suspend() {
	p.signal(syscall.SIGSTOP)
	for err := error(syscall.EINTR); err == syscall.EINTR; { //nolint:errorlint // The system call's error is never wrapped.
		_, err = syscall.Wait4(p.cmd.Process.Pid, nil, syscall.WUNTRACED, nil)
	}
}

var digits = regexp.MustCompile(`\d+`)

// filesIn lists a folder's files, without the numbers in their names.
func filesIn(t *testing.T, dir string) string {
	var paths []string
	err := fs.WalkDir(os.DirFS(dir), ".", func(path string, _ fs.DirEntry, err error) error {
		paths = append(paths, digits.ReplaceAllString(path, "N"))
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return strings.Join(paths, " ")
}
