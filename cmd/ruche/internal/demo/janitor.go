package demo

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"syscall"
)

// janitor is a process that cleans up after a demo that cannot: one that was
// itself killed. It owns the temporary folder, leads the process group of all
// other children, and acts when its standard input closes.
type janitor struct {
	cmd   *exec.Cmd
	stdin io.Closer
	dir   string
}

func startJanitor() (*janitor, error) {
	cmd, err := self(0, childCommand, roleJanitor)
	if err != nil {
		return nil, err
	}
	var complaint strings.Builder
	cmd.Stderr = &complaint
	lifeline, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr); err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	dir, err := bufio.NewReader(out).ReadString(0)
	if err != nil {
		return nil, fmt.Errorf("cannot make a temporary folder (%w): %s", cmd.Wait(), lastLine(complaint.String()))
	}
	return &janitor{cmd: cmd, stdin: lifeline, dir: strings.TrimSuffix(dir, "\x00")}, nil
}

// stop returns once the janitor and its folder are gone.
func (j *janitor) stop() error {
	j.stdin.Close()
	// It ends by killing its own group, so its exit status says nothing.
	_ = j.cmd.Wait()
	return os.RemoveAll(j.dir)
}

// runJanitor makes the folder itself, so that no input can have it delete another.
func runJanitor(lifeline io.Reader, out io.Writer) error {
	// The janitor must survive the signal that ends the demo.
	signal.Ignore(os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	dir, err := os.MkdirTemp("", "ruche-demo-")
	if err != nil {
		return err
	}
	_, err = io.WriteString(out, dir+"\x00")
	if err == nil {
		_, err = io.Copy(io.Discard, lifeline)
	}
	// The janitor leads its group, so this kills it too.
	return errors.Join(err, os.RemoveAll(dir), syscall.Kill(-os.Getpid(), syscall.SIGKILL))
}
