//go:build system && unix

package e2e

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ruchehq/ruche/tests/testbinary"
)

const (
	// patience bounds every wait. Only a test that is failing comes near it.
	patience = time.Minute
	askEvery = 20 * time.Millisecond
)

// eventually waits until done reports true.
func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for start := time.Now(); !done(); time.Sleep(askEvery) {
		if time.Since(start) > patience {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// shell runs ruche for one user, who has a home of their own and none of the developer's settings.
type shell struct {
	t    *testing.T
	home string
	env  []string
}

func newShell(t *testing.T) shell {
	home := t.TempDir()
	env := slices.DeleteFunc(os.Environ(), regexp.MustCompile("^(RUCHE_|XDG_|OTEL_|TRACEPARENT=)").MatchString)
	return shell{t, home, append(env, "HOME="+home)}
}

// with returns the shell with more variables, each NAME=VALUE.
func (s shell) with(variables ...string) shell {
	s.env = slices.Concat(s.env, variables)
	return s
}

// command prepares a process, for a test that must adjust it before [shell.launch].
func (s shell) command(args ...string) *exec.Cmd { return s.program(binary, args...) }

func (s shell) program(path string, args ...string) *exec.Cmd {
	cmd := exec.Command(path, args...)
	cmd.Dir, cmd.Env, cmd.SysProcAttr = s.home, s.env, testbinary.DieWithTests()
	return cmd
}

// start runs ruche in the background, until the test ends at the latest.
func (s shell) start(args ...string) *process {
	s.t.Helper()
	return s.launch(s.command(args...))
}

func (s shell) launch(cmd *exec.Cmd) *process {
	s.t.Helper()
	p := &process{t: s.t, cmd: cmd, dir: s.t.TempDir(), ended: make(chan struct{})}
	stdout, stderr := must(os.Create(filepath.Join(p.dir, "out")))(s.t), must(os.Create(filepath.Join(p.dir, "err")))(s.t)
	defer stdout.Close()
	defer stderr.Close()
	cmd.Stdout, cmd.Stderr = stdout, stderr
	if err := cmd.Start(); err != nil {
		s.t.Fatal(err)
	}
	go func() {
		// Wait's error is the exit status, which ProcessState keeps.
		_ = cmd.Wait()
		close(p.ended)
	}()
	s.t.Cleanup(func() {
		if p.kill(); s.t.Failed() && p.stderr() != "" {
			s.t.Logf("ruche %s:\n%s", strings.Join(cmd.Args[1:], " "), p.stderr())
		}
	})
	return p
}

// run runs a command that must succeed, and returns its standard output.
func (s shell) run(args ...string) string {
	s.t.Helper()
	p := s.start(args...)
	if code := p.wait(); code != 0 {
		s.t.Fatalf("ruche %s exited with %d:\n%s%s", strings.Join(args, " "), code, p.stdout(), p.stderr())
	}
	return p.stdout()
}

// field runs a command with --json, and returns one text field of its output.
func (s shell) field(name string, args ...string) string {
	s.t.Helper()
	var fields map[string]any
	err := json.Unmarshal([]byte(s.run(slices.Concat(args, []string{"--json"})...)), &fields)
	value, ok := fields[name].(string)
	if !ok {
		s.t.Fatalf("ruche %s printed no %s (%v): %v", strings.Join(args, " "), name, err, fields)
	}
	return value
}

// process is one run of ruche.
type process struct {
	t     *testing.T
	cmd   *exec.Cmd
	dir   string
	ended chan struct{}
}

func (p *process) stdout() string { return string(must(os.ReadFile(filepath.Join(p.dir, "out")))(p.t)) }
func (p *process) stderr() string { return string(must(os.ReadFile(filepath.Join(p.dir, "err")))(p.t)) }

func (p *process) running() bool {
	select {
	case <-p.ended:
		return false
	default:
		return true
	}
}

// wait returns the exit code, which is -1 after a signal.
func (p *process) wait() int {
	p.t.Helper()
	select {
	case <-p.ended:
	case <-time.After(patience):
		p.t.Fatalf("%v is still running:\n%s", p.cmd.Args, p.stdout())
	}
	return p.cmd.ProcessState.ExitCode()
}

func (p *process) signal(signal syscall.Signal) {
	p.t.Helper()
	if err := p.cmd.Process.Signal(signal); err != nil {
		p.t.Fatalf("signal %v: %v", p.cmd.Args, err)
	}
}

// kill is kill -9. It returns once the process has ended, and may be repeated.
func (p *process) kill() {
	_ = p.cmd.Process.Kill()
	<-p.ended
}

// must ends the test on an error: must(os.Open(path))(t).
func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}
