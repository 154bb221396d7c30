//go:build system

package main

import (
	"errors"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"syscall"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
)

// patience only keeps a broken script from hanging.
const patience = time.Minute

// inherited lists what a background process gets of the script's environment.
var inherited = []string{
	"PATH", "HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "GORACE", "GOCOVERDIR", "RUCHE_CONTEXT", "RUCHE_DATA_DIR", "TMPDIR",
	suspendCue,
}

// process is a ruche in the background. Unlike testscript's own, its output can be read while it runs.
type process struct {
	*exec.Cmd
	ended chan struct{}
}

type processesKey struct{}

func processes(ts *testscript.TestScript) map[string]*process {
	return ts.Value(processesKey{}).(map[string]*process)
}

func start(ts *testscript.TestScript, _ bool, args []string) {
	log, err := os.Create(ts.MkAbs(args[0] + ".log"))
	ts.Check(err)
	defer log.Close()
	program := binaryPath
	if ts.Getenv(suspendCue) != "" {
		// Only the test binary can simulate a suspend. TestMain makes it act as ruche.
		program, err = os.Executable()
		ts.Check(err)
	}
	p := &process{exec.Command(program, args[2:]...), make(chan struct{})}
	p.Dir, p.Stdout, p.Stderr = ts.MkAbs("."), log, log
	for _, name := range inherited {
		p.Env = append(p.Env, name+"="+ts.Getenv(name))
	}
	ts.Check(p.Start())
	go func() {
		_ = p.Wait()
		close(p.ended)
	}()
	ts.Defer(func() {
		_ = p.Process.Kill()
		<-p.ended
	})
	processes(ts)[args[0]] = p
	await(ts, false, args[:2])
}

func await(ts *testscript.TestScript, _ bool, args []string) {
	want, deadline := regexp.MustCompile("(?m)"+args[1]), time.After(patience)
	for over := false; !want.MatchString(ts.ReadFile(args[0] + ".log")); {
		if over {
			ts.Fatalf("%s never printed %s:\n%s", args[0], want, ts.ReadFile(args[0]+".log"))
		}
		select {
		case <-processes(ts)[args[0]].ended:
			over = true
		case <-deadline:
			over = true
		case <-time.After(10 * time.Millisecond):
		}
	}
}

func signal(ts *testscript.TestScript, _ bool, args []string) {
	p := processes(ts)[args[0]]
	ts.Check(p.Process.Signal(map[string]os.Signal{"INT": os.Interrupt, "TERM": syscall.SIGTERM, "KILL": os.Kill}[args[1]]))
	select {
	case <-p.ended:
	case <-time.After(patience):
		ts.Fatalf("%s did not stop", args[0])
	}
	if args[1] != "KILL" && !p.ProcessState.Success() {
		ts.Fatalf("%s ended with %v:\n%s", args[0], p.ProcessState, ts.ReadFile(args[0]+".log"))
	}
}

func exits(ts *testscript.TestScript, _ bool, args []string) {
	var exit *exec.ExitError
	if err := ts.Exec("ruche", args[1:]...); !errors.As(err, &exit) || strconv.Itoa(exit.ExitCode()) != args[0] {
		ts.Fatalf("ended with %v, want exit status %s", err, args[0])
	}
}

func until(ts *testscript.TestScript, _ bool, args []string) {
	want, deadline := regexp.MustCompile(args[0]), time.Now().Add(patience)
	for ts.Exec("ruche", args[1:]...) != nil || !want.MatchString(ts.ReadFile("stdout")) {
		if time.Now().After(deadline) {
			ts.Fatalf("the output never matched %s", want)
		}
		time.Sleep(50 * time.Millisecond)
	}
}
