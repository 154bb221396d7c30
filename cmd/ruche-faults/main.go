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

// errInvalid means that the verdict has been printed, and is bad.
var errInvalid = errors.New("not valid")

func main() {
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
	} else if errors.Is(err, errInvalid) {
		os.Exit(exitInvalid)
	} else if err != nil {
		fmt.Fprintln(os.Stderr, "ruche-faults:", err)
		os.Exit(exitNoRun)
	}
}

// isolatedExit is the exit code of this program's second run, which has said all there is to say.
type isolatedExit int

func (e isolatedExit) Error() string {
	return fmt.Sprint("exit code ", int(e))
}

// isolate returns nil only in a process that has mounts and a network of its own.
func isolate(ctx context.Context, tools ...string) error {
	for _, tool := range append(tools, "ip", "mount") {
		if _, err := exec.LookPath(tool); err != nil && os.Geteuid() == 0 {
			return fmt.Errorf("this needs the program %s; install it", tool)
		}
	}
	again, err := rig.Isolate()
	if again == nil || err != nil {
		return err
	}
	if err := again.Start(); err != nil {
		return fmt.Errorf("cannot make namespaces: %w", err)
	}
	defer context.AfterFunc(ctx, func() { _ = again.Process.Signal(syscall.SIGTERM) })()
	// Its error is the exit status.
	_ = again.Wait()
	return isolatedExit(again.ProcessState.ExitCode())
}
