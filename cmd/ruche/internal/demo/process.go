package demo

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
)

var errPortTaken = errors.New("a port was taken")

// children is the demo's processes, by name. One goroutine uses it.
type children struct {
	*janitor
	running map[string]*child
	// abort is told of a child that ends without being killed.
	abort context.CancelCauseFunc
}

type child struct {
	process *os.Process
	killed  atomic.Bool
	ended   chan struct{}
}

// self returns a command that runs this executable without the user's settings, in a process group, or with 0 in a new one.
// Ctrl-C then reaches only the demo, which ends the rest in order.
func self(group int, args ...string) (*exec.Cmd, error) {
	path, err := os.Executable()
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(path, args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: group}
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(strings.ToUpper(v), "RUCHE_") })
	return cmd, nil
}

// start runs a child. Secrets go in stdin, since any user can read arguments.
func (c *children) start(name string, stdin []byte, args ...string) error {
	cmd, err := self(c.cmd.Process.Pid, args...)
	if err != nil {
		return err
	}
	log, err := os.Create(filepath.Join(c.dir, name+".log"))
	if err != nil {
		return err
	}
	defer log.Close()
	cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(stdin), log, log
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("start %s: %w", name, err)
	}
	started := &child{process: cmd.Process, ended: make(chan struct{})}
	c.running[name] = started
	go func() {
		defer close(started.ended)
		_ = cmd.Wait()
		if !started.killed.Load() {
			c.abort(unexpectedExit(name, cmd.ProcessState, log.Name()))
		}
	}()
	return nil
}

// unexpectedExit quotes a child's log, which will be gone by the time anyone could look.
func unexpectedExit(name string, state *os.ProcessState, logPath string) error {
	log, _ := os.ReadFile(logPath)
	words := lastLine(string(log))
	if _, trace, ok := strings.Cut(string(log), "panic: "); ok {
		words, _, _ = strings.Cut("panic: "+trace, "\n")
	}
	if strings.Contains(words, syscall.EADDRINUSE.Error()) {
		return fmt.Errorf("%w: %s: %s", errPortTaken, name, words)
	}
	return fmt.Errorf("%s stopped by itself (%s): %s", name, state, words)
}

func lastLine(text string) string {
	text = strings.TrimSpace(text)
	return text[strings.LastIndexByte(text, '\n')+1:]
}

// kill sends SIGKILL, and returns the child's process id once it has ended.
func (c *children) kill(name string) int {
	victim := c.running[name]
	delete(c.running, name)
	victim.killed.Store(true)
	// This fails only if it has ended already.
	_ = victim.process.Kill()
	<-victim.ended
	return victim.process.Pid
}

// alive counts those of the names that are running.
func (c *children) alive(names []string) (count int) {
	for _, name := range names {
		if c.running[name] != nil {
			count++
		}
	}
	return count
}

// close leaves no process and no file.
func (c *children) close() error {
	for name := range c.running {
		c.kill(name)
	}
	return c.stop()
}
