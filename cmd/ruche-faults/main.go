// Command ruche-faults runs a cluster of real ruche processes under seeded faults, and checks what its clients saw.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"syscall"

	"github.com/ruchehq/ruche/cmd/ruche-faults/internal/rig"
	"github.com/ruchehq/ruche/cmd/ruche-faults/internal/workload"
)

const (
	exitInvalid = 1
	exitNoRun   = 2
)

// errInvalid means that a check failed, and that the result has already been printed.
var errInvalid = errors.New("not valid")

func main() {
	// The nodes are on this machine, so no client may reach for them through the user's proxy.
	_ = os.Setenv("NO_PROXY", "*")
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	var err error
	if agent := os.Getenv(workload.WorkerVariable); agent != "" {
		err = workload.Work(agent)
	} else {
		err = root().ExecuteContext(ctx)
	}
	stop()
	if exit, ok := errors.AsType[isolatedExit](err); ok {
		os.Exit(int(exit))
	}
	if errors.Is(err, errInvalid) {
		os.Exit(exitInvalid)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "ruche-faults:", err)
		os.Exit(exitNoRun)
	}
}

// isolatedExit is the exit code of the copy of this program that ran in private namespaces. That copy has printed its
// own errors.
type isolatedExit int

func (e isolatedExit) Error() string {
	return fmt.Sprint("exit code ", int(e))
}

// isolate runs this program again in private mount and network namespaces, and returns an isolatedExit. In that second
// process it returns nil.
func isolate(ctx context.Context, tools ...string) error {
	for _, tool := range append(tools, "ip", "mount") {
		if _, err := exec.LookPath(tool); err != nil && os.Geteuid() == 0 {
			return fmt.Errorf("this needs the program %s; install it", tool)
		}
	}
	child, err := rig.Isolate()
	if child == nil || err != nil {
		return err
	}
	if err := child.Start(); err != nil {
		return fmt.Errorf("cannot make namespaces: %w", err)
	}
	defer context.AfterFunc(ctx, func() { _ = child.Process.Signal(syscall.SIGTERM) })()
	// Its error is the exit status.
	_ = child.Wait()
	return isolatedExit(child.ProcessState.ExitCode())
}
