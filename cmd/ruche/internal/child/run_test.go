package child

import (
	"context"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"reflect"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ruchehq/ruche/internal/boottime"
)

// leaveGroup is the argument with which the tests' executable starts a daemon that keeps its output open.
const leaveGroup = "leave-group"

func TestMain(m *testing.M) {
	switch os.Args[len(os.Args)-1] {
	case WatchdogCommand:
		suspendOn(syscall.SIGUSR1)
		if Watchdog() != nil {
			os.Exit(1)
		}
	case leaveGroup:
		daemon := exec.Command("sleep", "600")
		daemon.Stdout, daemon.SysProcAttr = os.Stdout, &syscall.SysProcAttr{Setsid: true}
		if daemon.Start() == nil {
			os.Stdout.WriteString(strconv.Itoa(daemon.Process.Pid))
		}
	default:
		m.Run()
	}
}

// suspendOn makes a signal stand for a suspend of two hours.
func suspendOn(cue os.Signal) {
	received := make(chan os.Signal, 1)
	signal.Notify(received, cue)
	go func() {
		<-received
		boottime.SimulateSuspend(2 * time.Hour)
	}()
}

func script(text string) Program {
	return Program{Path: "/bin/sh", Args: []string{"sh", "-c", text}, Env: os.Environ(), Grace: time.Minute}
}

func endless() time.Time { return time.Now().Add(time.Hour) }

// cue is a stream that acts when the program writes to it.
type cue func()

func (act cue) Write(output []byte) (int, error) {
	act()
	return len(output), nil
}

func run(ctx context.Context, t *testing.T, program Program, deadline func() time.Time, onStderr cue) (Exit, string) {
	t.Helper()
	var stdout strings.Builder
	if onStderr == nil {
		onStderr = func() {}
	}
	end, err := Pipe(ctx, program, Control{Deadline: deadline}, "", &stdout, onStderr)
	if err != nil {
		t.Fatal(err)
	}
	return end, stdout.String()
}

func TestAllInputAndOutputPass(t *testing.T) {
	t.Parallel()
	input := strings.Repeat("0123456789\x00", 300_000)
	var stdout, stderr strings.Builder
	end, err := Pipe(t.Context(), script("cat; echo done >&2; exit 3"), Control{Deadline: endless}, input, &stdout, &stderr)
	if err != nil || !reflect.DeepEqual(end, Exit{Code: 3}) || stdout.String() != input || stderr.String() != "done\n" {
		t.Errorf("got %#v, %v, %d bytes and %q", end, err, stdout.Len(), stderr.String())
	}
}

func TestNothingStartsPastItsDeadline(t *testing.T) {
	t.Parallel()
	for _, deadline := range []time.Time{{}, time.Now()} {
		if end, out := run(t.Context(), t, script("echo ran"), func() time.Time { return deadline }, nil); !end.Overdue || out != "" {
			t.Errorf("got %#v and %q", end, out)
		}
	}
}

func TestTheDeadlineCutsTheGraceShort(t *testing.T) {
	t.Parallel()
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	due, expire := context.WithCancel(t.Context())
	defer expire()
	program := script(`trap 'echo >&2' TERM; echo >&2; while :; do sleep 600 & wait; done`)
	program.Grace = time.Hour
	end, _ := run(ctx, t, program, func() time.Time {
		if due.Err() != nil {
			return time.Now()
		}
		return endless()
	}, func() {
		if ctx.Err() != nil {
			expire()
		}
		stop()
	})
	if want := (Exit{Code: 137, Signal: syscall.SIGKILL, Stopped: true, Overdue: true}); !reflect.DeepEqual(end, want) {
		t.Errorf("got %#v, want %#v", end, want)
	}
}

func TestTheWatchdogCountsASuspend(t *testing.T) {
	t.Parallel()
	// The deadline does not move, so the watchdog gets no command that would wake it.
	deadline := endless()
	program := script(`sleep 0.2; kill -USR1 $PPID; exec sleep 60`)
	end, _ := run(t.Context(), t, program, func() time.Time { return deadline }, nil)
	if want := (Exit{Code: 137, Signal: syscall.SIGKILL, Overdue: true}); !reflect.DeepEqual(end, want) {
		t.Errorf("got %#v, want %#v", end, want)
	}
}

func TestTheGraceIsForTheWholeGroup(t *testing.T) {
	t.Parallel()
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	program := script(`(trap 'sleep 0.5; echo saved; exit' TERM; echo >&2; while :; do sleep 0.1; done) & wait`)
	if end, out := run(ctx, t, program, endless, cue(stop)); !end.Stopped || out != "saved\n" {
		t.Errorf("got %#v and %q", end, out)
	}
}

func TestWhatAProgramLeavesIsEnded(t *testing.T) {
	t.Parallel()
	end, out := run(t.Context(), t, script(`sleep 600 & printf $!`), endless, nil)
	if pid, _ := strconv.Atoi(out); !reflect.DeepEqual(end, Exit{}) || pid == 0 || syscall.Kill(pid, 0) == nil {
		t.Errorf("got %#v, and process %q lives", end, out)
	}
}

func TestADaemonCannotHoldTheWrapper(t *testing.T) {
	t.Parallel()
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	_, out := run(t.Context(), t, Program{Path: self, Args: []string{self, leaveGroup}, Env: os.Environ()}, endless, nil)
	if pid, _ := strconv.Atoi(out); pid == 0 || syscall.Kill(pid, syscall.SIGKILL) != nil {
		t.Errorf("the daemon %q was not running", out)
	}
}

func TestAProgramDoesNotOutliveItsWatchdog(t *testing.T) {
	t.Parallel()
	end, err := Pipe(t.Context(), script(`sleep 0.2; kill -KILL $PPID; exec sleep 600`), Control{Deadline: endless}, "",
		cue(func() {}), cue(func() {}))
	// The error comes if the watchdog had yet to report the start.
	if err == nil && end.Signal != syscall.SIGKILL {
		t.Errorf("got %#v", end)
	}
}

func TestFind(t *testing.T) {
	for content, complaint := range map[string]string{
		"#!/bin/sh -e\n":                    "",
		"#! /usr/bin/env sh\n":              "",
		"#!/usr/bin/env -S sh -e\n":         "",
		"echo hello\n":                      "no first line",
		"":                                  "no first line",
		"#!/bin/sh\r\n":                     `interpreter "/bin/sh\r"`,
		"#!/usr/bin/env no-such-language\n": `interpreter "no-such-language"`,
	} {
		path := filepath.Join(t.TempDir(), "program")
		if err := os.WriteFile(path, []byte(content), 0o700); err != nil {
			t.Fatal(err)
		}
		if _, err := Find(path); (err == nil) != (complaint == "") || err != nil && !strings.Contains(err.Error(), complaint) {
			t.Errorf("%q gave %v, want %q", content, err, complaint)
		}
	}
	for name, runs := range map[string]bool{"sh": true, "no-such-program": false, t.TempDir(): false, "./find.go": false} {
		if _, err := Find(name); (err == nil) != runs {
			t.Errorf("%s gave %v", name, err)
		}
	}
}
