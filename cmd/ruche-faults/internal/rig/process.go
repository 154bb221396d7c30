package rig

import (
	"io"
	"os"
	"os/exec"
	"sync/atomic"
	"syscall"
	"time"
)

// Process is one run of a program. A nil one has ended.
type Process struct {
	cmd   *exec.Cmd
	ended chan struct{}
	// killed and asked say how the rig has told it to end.
	killed, asked atomic.Bool
}

// Launch starts a program, and appends its standard error to a log. If it exits in any way that End did not ask for,
// onUnexpectedExit gets its exit code and what it logged.
func Launch(args, env []string, stdout io.Writer, logPath string, onUnexpectedExit func(code int, stderr string)) (*Process, error) {
	log, err := os.OpenFile(logPath, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	from, _ := log.Seek(0, io.SeekEnd)
	p := &Process{cmd: exec.Command(args[0], args[1:]...), ended: make(chan struct{})}
	p.cmd.Env, p.cmd.Stdout, p.cmd.Stderr, p.cmd.SysProcAttr = env, stdout, log, dependent()
	if err := p.cmd.Start(); err != nil {
		log.Close()
		return nil, err
	}
	go func() {
		defer close(p.ended)
		defer log.Close()
		// Its error is the exit status, which ProcessState keeps.
		_ = p.cmd.Wait()
		// A process that has only just started dies of SIGTERM.
		code := p.cmd.ProcessState.ExitCode()
		if expected := code == -1 && p.killed.Load() || code <= 0 && p.asked.Load(); !expected {
			stderr, _ := io.ReadAll(io.NewSectionReader(log, from, 1<<30))
			onUnexpectedExit(code, "\n"+string(stderr))
		}
	}()
	return p, nil
}

// Running reports false once the process has ended.
func (p *Process) Running() bool {
	if p == nil {
		return false
	}
	select {
	case <-p.ended:
		return false
	default:
		return true
	}
}

// Signal does nothing to a process that has ended.
func (p *Process) Signal(signal syscall.Signal) {
	if p != nil {
		_ = p.cmd.Process.Signal(signal)
	}
}

// End signals the process, and waits for it. One that ignores SIGTERM is made to dump its stacks, and counts as a crash.
func (p *Process) End(signal syscall.Signal) {
	if p == nil {
		return
	}
	if signal == syscall.SIGKILL {
		p.killed.Store(true)
	} else {
		p.asked.Store(true)
	}
	p.Signal(signal)
	p.Signal(syscall.SIGCONT)
	defer time.AfterFunc(recoveryTimeout, func() { p.Signal(syscall.SIGQUIT) }).Stop()
	<-p.ended
}
