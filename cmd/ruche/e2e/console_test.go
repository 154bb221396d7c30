//go:build system && unix

package e2e

import (
	"flag"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

// scripts returns the folder of the tests that Node runs.
func scripts(t *testing.T) string {
	dir := must(filepath.Abs("testdata/javascript"))(t)
	if _, err := os.Stat(filepath.Join(dir, "node_modules")); err != nil {
		t.Skip("this needs Node, and: make node-modules")
	}
	// The test cache sees only the files that this process opens.
	for _, script := range must(filepath.Glob(filepath.Join(dir, "*.js")))(t) {
		must(os.ReadFile(script))(t)
	}
	return dir
}

var measureConsole = flag.Bool("measure-console", false, "fill a swarm, and report how long each view of the console takes")

func TestTheConsoleInChromium(t *testing.T) {
	for _, script := range []string{"console", "sign-out", "drafts", "work", "history"} {
		t.Run(script, func(t *testing.T) { browse(t, script+".test.js", 5*patience) })
	}
}

func TestMeasureTheConsole(t *testing.T) {
	if !*measureConsole {
		t.Skip("this is for: make bench-console")
	}
	t.Log(browse(t, "console.bench.js", 20*time.Minute))
}

// browse runs a script that drives Chromium against a new cluster, and returns what it printed.
func browse(t *testing.T, name string, limit time.Duration) string {
	return newCluster(t).browse(name, limit)
}

func (c *cluster) browse(name string, limit time.Duration) string {
	chromium, err := exec.LookPath("chromium")
	if err != nil {
		c.t.Skip("this needs chromium")
	}
	return c.runScript(name, limit, "CHROMIUM="+chromium)
}

// runScript runs a file of Node tests against the cluster, and returns what it printed.
func (c *cluster) runScript(name string, limit time.Duration, env ...string) string {
	t := c.t
	dir := scripts(t)

	// The script asks for faults over HTTP. They are made on this goroutine, which alone may end the test.
	orders, obeyed := make(chan string), make(chan struct{})
	faults := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) {
		select {
		case orders <- strings.TrimPrefix(req.URL.Path, "/"):
		case <-t.Context().Done():
		}
		select {
		case <-obeyed:
		case <-t.Context().Done():
		}
	}))
	t.Cleanup(faults.Close)

	cmd := c.with(append(env, "RUCHE_BINARY="+binary, "FAULTS="+faults.URL)...).program("node", "--test-reporter=tap", name)
	cmd.Dir = dir
	script := c.launch(cmd)
	for deadline := time.After(limit); script.running(); {
		select {
		case order := <-orders:
			c.obey(order)
			obeyed <- struct{}{}
		case <-script.ended:
		case <-deadline:
			t.Fatalf("the script has not ended:\n%s", script.stdout())
		}
	}
	out := script.stdout()
	if script.wait() != 0 || !strings.Contains(out, "# fail 0\n") || strings.Contains(out, "# pass 0\n") {
		t.Fatalf("node said:\n%s", out)
	}
	return out
}

// obey kills the node that is named. "freeze" stops every node, and "heal" has them all running again.
func (c *cluster) obey(order string) {
	switch order {
	case "freeze":
		for _, n := range c.nodes {
			n.signal(syscall.SIGSTOP)
		}
	case "heal":
		for _, n := range c.nodes {
			if n.running() {
				n.signal(syscall.SIGCONT)
			} else {
				c.serve(n)
			}
		}
		c.awaitHealthy()
	default:
		c.nodes[slices.IndexFunc(c.nodes, func(n *node) bool { return n.name == order })].kill()
	}
}
