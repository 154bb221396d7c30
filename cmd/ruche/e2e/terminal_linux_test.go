//go:build system

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

func openTerminal(t *testing.T) (keyboard, terminal *os.File) {
	keyboard = must(os.OpenFile("/dev/ptmx", os.O_RDWR|syscall.O_NOCTTY, 0))(t)
	t.Cleanup(func() { keyboard.Close() })
	must(0, unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0))(t)
	number := must(unix.IoctlGetUint32(int(keyboard.Fd()), unix.TIOCGPTN))(t)
	terminal = must(os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|syscall.O_NOCTTY, 0))(t)
	t.Cleanup(func() { terminal.Close() })
	return keyboard, terminal
}

func TestWorkloadInitAsksUntilAnAnswerWillDo(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	keyboard, terminal := openTerminal(t)
	cmd := s.command("workload", "init", "--swarm", "village")
	cmd.Stdin = terminal
	p := s.launch(cmd)
	must(keyboard.WriteString("zoo\nCharacters\nAnn, bob\n"))(t)
	p.exits(0, `there is no kind "zoo"`)
	if got := s.run("workload", "validate", "workload.yaml"); !strings.Contains(got, "swarm village, with 2 agents") {
		t.Errorf("it wrote another record: %s", got)
	}
}

func TestRemovingASwarmAsksForItsName(t *testing.T) {
	t.Parallel()
	c := newLoneNode(t)
	c.run("admin", "swarm", "create", "trial")
	keyboard, terminal := openTerminal(t)
	answer := func(text string) *process {
		cmd := c.command("admin", "swarm", "remove", "trial")
		cmd.Stdin = terminal
		must(keyboard.WriteString(text))(t)
		return c.launch(cmd)
	}
	answer("yes\n").exits(2, "nothing was removed")
	answer("trial\n").exits(0, "type its name")
	if listed := c.run("admin", "swarm", "list"); strings.Contains(listed, "trial") {
		t.Errorf("the swarms are:\n%s", listed)
	}
}

func TestAProgramUnderALockReadsTheTerminalAndGivesItBack(t *testing.T) {
	t.Parallel()
	u := newLoneNode(t).newUser(t)
	keyboard, terminal := openTerminal(t)
	cmd := exec.Command("sh", "-c", `
		ruche lock name:a -- sh -c 'read a; echo "locked $a"; read a; echo "resumed $a"'
		ruche lock name:a -- ruche lock name:b -- sh -c 'read a; echo "nested $a"'
		ruche lock name:a -- sh -c 'read a; echo "interrupted $a"; exec cat'
		echo "code $?"; read a; echo "outside $a"`)
	cmd.Dir, cmd.Env, cmd.Stdin = u.home, u.env, terminal
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true, Pdeathsig: syscall.SIGKILL}
	p := u.launch(cmd)
	const ctrlZ, ctrlC = "\x1a", "\x03"
	for _, step := range [][2]string{
		{"1\n", "locked 1"}, {ctrlZ + "2\n", "resumed 2"}, {"3\n", "nested 3"},
		{"4\n", "interrupted 4"}, {ctrlC, "code 130"}, {"5\n", "outside 5"},
	} {
		must(keyboard.WriteString(step[0]))(t)
		eventually(t, "the script prints "+step[1], func() bool { return strings.Contains(p.stdout(), step[1]) })
	}
	p.exits(0, "")
}
