package child

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"
)

const (
	// updateInterval is how often the wrapper looks for a new deadline.
	updateInterval = 100 * time.Millisecond
	// margin is how long before the deadline the watchdog acts, since timers run late.
	margin = 150 * time.Millisecond
)

// Run runs a program, and returns once its whole group has ended. When ctx ends,
// the group is asked to stop. An error means that the program did not start.
func Run(ctx context.Context, program Program, control Control, stdin, stdout, stderr *os.File) (Exit, error) {
	watchdog, commands, reports, err := startWatchdog(stdin, stdout, stderr)
	if err != nil {
		return Exit{}, fmt.Errorf("start a watchdog: %w", err)
	}
	defer commands.Close()
	defer reports.Close()
	ended := make(chan struct{})
	defer close(ended)
	go sendCommands(ctx, watchdog.Process, gob.NewEncoder(commands), program, control, ended)

	var last report
	for decoder := gob.NewDecoder(reports); !last.Ended && last.Failure == ""; {
		// Fields that a report leaves out keep their values.
		if decoder.Decode(&last) != nil {
			break
		}
	}
	if last.Group != 0 && !last.Ended {
		// The watchdog was killed, and nothing may run unwatched.
		_ = syscall.Kill(-last.Group, syscall.SIGKILL)
		last.Ended, last.End = true, killedBy(syscall.SIGKILL)
	}
	err = watchdog.Wait()
	switch {
	case last.Ended:
		return last.End, nil
	case last.Failure != "":
		return Exit{}, errors.New(last.Failure)
	}
	return Exit{}, fmt.Errorf("the watchdog ended early: %w", err)
}

func startWatchdog(stdin, stdout, stderr *os.File) (watchdog *exec.Cmd, commands, reports *os.File, err error) {
	path, err := executable()
	if err != nil {
		return nil, nil, nil, err
	}
	pipes, err := openPipes(2)
	if err != nil {
		return nil, nil, nil, err
	}
	down, up := pipes[0], pipes[1]
	defer down.r.Close()
	defer up.w.Close()
	watchdog = &exec.Cmd{
		Path: path, Args: []string{os.Args[0], WatchdogCommand},
		Env:   slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "RUCHE_") }),
		Stdin: stdin, Stdout: stdout, Stderr: stderr, ExtraFiles: []*os.File{down.r, up.w},
		// Whatever kills or freezes the wrapper's group must miss it.
		SysProcAttr: &syscall.SysProcAttr{Setpgid: true},
	}
	if err := watchdog.Start(); err != nil {
		pipes.close()
		return nil, nil, nil, err
	}
	return watchdog, down.w, up.r, nil
}

// sendCommands updates the watchdog until the program has ended. It ignores write errors, since Run
// learns of a dead watchdog from its reports.
func sendCommands(ctx context.Context, watchdog *os.Process, commands *gob.Encoder, program Program, control Control, ended <-chan struct{}) {
	_ = commands.Encode(program)
	ticker := time.NewTicker(updateInterval)
	defer ticker.Stop()
	var (
		next command
		told time.Time
	)
	for stop := ctx.Done(); ; {
		deadline := control.Deadline().Add(-margin)
		if next != (command{}) || !deadline.Equal(told) {
			next.Deadline = bootTimeOf(deadline)
			_ = commands.Encode(next)
			next, told = command{}, deadline
		}
		if time.Until(deadline) < updateInterval {
			// Resume the watchdog, in case it has been suspended.
			_ = watchdog.Signal(syscall.SIGCONT)
		}
		select {
		case <-ended:
			return
		case <-stop:
			next.Stop, stop = true, nil
		case received := <-control.Signals:
			next.Signal, _ = received.(syscall.Signal)
		case <-ticker.C:
		}
	}
}

// Relay catches the signals that a wrapper forwards to its program, until the wrapper exits. It drops
// Ctrl-Z, since a suspended wrapper could not extend the deadline.
func Relay() <-chan os.Signal {
	catch(syscall.SIGTSTP)
	return catch(syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGWINCH)
}

// catch subscribes to signals. It skips ignored ones, so that under nohup the program ignores them too.
func catch(signals ...os.Signal) <-chan os.Signal {
	caught := make(chan os.Signal, len(signals))
	for _, each := range signals {
		if !signal.Ignored(each) {
			signal.Notify(caught, each)
		}
	}
	return caught
}

func killedBy(cause syscall.Signal) Exit {
	return Exit{Code: 128 + int(cause), Signal: cause}
}
