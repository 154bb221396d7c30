package child

import (
	"errors"
	"math"
	"os"
	"syscall"
	"time"

	"github.com/ruchehq/ruche/internal/boottime"
)

const (
	never = boottime.Time(math.MaxInt64)
	// flushDelay lets what a program leaves behind, such as a tee, write its last output.
	flushDelay = 250 * time.Millisecond
	// killTimeout bounds the wait for killed processes, since one may be stuck in the kernel.
	killTimeout = time.Second
	// pollInterval is how often the watchdog checks for changes that raise no signal.
	pollInterval = 10 * time.Millisecond
)

// group is a program's process group, as its watchdog sees it. Its id is that of its leader, the program.
type group struct {
	id       int
	grace    time.Duration
	terminal *terminal

	deadline, termAt, killAt boottime.Time
	// hadTerm prevents a second SIGTERM, on which many programs exit without cleaning up.
	hadTerm bool
	// ended is set once the group's leader has been reaped. From then on, end's code does not change.
	ended bool
	end   Exit
}

// await returns once the leader has ended and the group is empty.
func (g *group) await(commands <-chan command, changed <-chan os.Signal) Exit {
	woke, unhook := boottime.Wakes()
	defer unhook()
	for {
		g.reap()
		switch {
		case g.isEmpty():
			return g.end
		case boottime.Until(g.deadline) <= 0:
			g.end.Overdue = !g.ended
			return g.kill()
		case boottime.Until(g.killAt) <= 0:
			return g.kill()
		case boottime.Until(g.termAt) <= 0:
			g.stop()
		}
		wake := min(g.deadline, g.termAt, g.killAt)
		if g.ended || !g.terminal.lend() {
			wake = min(wake, boottime.Now().Add(pollInterval))
		}
		select {
		case next, open := <-commands:
			if !open {
				return g.kill()
			}
			g.apply(next)
		case <-changed:
		case <-woke:
		case <-time.After(boottime.Until(wake)):
		}
	}
}

func (g *group) apply(next command) {
	g.deadline = next.Deadline
	if next.Signal != 0 {
		g.signal(next.Signal)
	}
	if next.Stop {
		g.termAt = boottime.Now()
	}
}

func (g *group) stop() {
	g.end.Stopped = g.end.Stopped || !g.ended
	g.termAt, g.killAt = never, min(g.killAt, boottime.Now().Add(g.grace))
	if !g.hadTerm {
		g.signal(syscall.SIGTERM)
	}
}

func (g *group) kill() Exit {
	for limit := boottime.Now().Add(killTimeout); !g.isEmpty() && (!g.ended || boottime.Until(limit) > 0); g.reap() {
		g.signal(syscall.SIGKILL)
		time.Sleep(pollInterval)
	}
	return g.end
}

func (g *group) signal(signal syscall.Signal) {
	g.hadTerm = g.hadTerm || signal == syscall.SIGTERM
	// The group may have just ended.
	_ = syscall.Kill(-g.id, signal)
	if signal == syscall.SIGTERM || signal == syscall.SIGINT || signal == syscall.SIGHUP {
		// A suspended process would not hear it.
		_ = syscall.Kill(-g.id, syscall.SIGCONT)
	}
}

func (g *group) isEmpty() bool {
	return g.ended && syscall.Kill(-g.id, 0) != nil
}

// reap also collects the orphans that the watchdog has adopted.
func (g *group) reap() {
	for {
		var status syscall.WaitStatus
		switch pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG|syscall.WUNTRACED, nil); {
		case errors.Is(err, syscall.EINTR):
		case pid <= 0:
			return
		case pid != g.id:
		case !status.Exited() && !status.Signaled():
			// On macOS, status.Stopped is false after SIGSTOP.
			g.terminal.suspended(status.StopSignal())
		default:
			end := Exit{Code: status.ExitStatus()}
			if status.Signaled() {
				end = killedBy(status.Signal())
			}
			g.ended, g.end.Code, g.end.Signal = true, end.Code, end.Signal
			g.termAt = min(g.termAt, boottime.Now().Add(flushDelay))
		}
	}
}
