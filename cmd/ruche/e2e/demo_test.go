//go:build system && unix

package e2e

import (
	"io"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"
)

// startDemo also returns a check that the demo has left no process and no file.
func startDemo(t *testing.T) (demo *process, checkNothingLeft func()) {
	user, tmp := newShell(t), t.TempDir()
	// Each of these would break a demo, or a child, that heeded it.
	cmd := user.with("TMPDIR="+tmp, "RUCHE_TIMEOUT=soon", "RUCHE_LOG_LEVEL=loud", "RUCHE_CLIENT_LISTEN=nowhere",
		"RUCHE_TOKEN=wrong", "RUCHE_SWARM=other").command("demo")
	// Every descendant inherits the pipe, so it closes when the last has ended.
	watch, held, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer held.Close()
	t.Cleanup(func() { watch.Close() })
	cmd.ExtraFiles = []*os.File{held}
	return user.launch(cmd), func() {
		t.Helper()
		if err := watch.SetReadDeadline(time.Now().Add(patience)); err != nil {
			t.Fatal(err)
		}
		if _, err := io.ReadAll(watch); err != nil {
			t.Errorf("a process outlived the demo: %v", err)
		}
		for _, dir := range []string{tmp, user.home} {
			if left := must(os.ReadDir(dir))(t); len(left) > 0 {
				t.Errorf("the demo left %v in %s", left, dir)
			}
		}
	}
}

func TestDemoPasses(t *testing.T) {
	t.Parallel()
	demo, checkNothingLeft := startDemo(t)
	code, out := demo.wait(), demo.stdout()
	if code != 0 || strings.Count(out, "kill -9 ") < 2 || !strings.Contains(out, "78498") {
		t.Errorf("the demo exited with %d:\n%s", code, out)
	}
	checkNothingLeft()
}

func TestDemoCutShortLeavesNothing(t *testing.T) {
	t.Parallel()
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGKILL} {
		t.Run(signal.String(), func(t *testing.T) {
			demo, checkNothingLeft := startDemo(t)
			eventually(t, "the workers have started", func() bool { return strings.Contains(demo.stdout(), "alice") })
			demo.signal(signal)
			if demo.wait() == 0 {
				t.Errorf("a demo that was cut short reported success:\n%s", demo.stdout())
			}
			checkNothingLeft()
		})
	}
}
