//go:build unix

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
)

// typed is one command of a page's console blocks, and lines that its output must hold, in order.
// In those, … stands for anything. A command that ends in "# fails" must fail.
type typed struct {
	command string
	output  []string
}

var consoleBlock = regexp.MustCompile("(?s)```console\n(.*?)```")

func readTyped(page string) (all []typed) {
	for _, block := range consoleBlock.FindAllStringSubmatch(page, -1) {
		for line := range strings.Lines(block[1]) {
			if command, ok := strings.CutPrefix(line, "$ "); ok {
				all = append(all, typed{command: command})
			} else if more, ok := strings.CutPrefix(line, "> "); ok {
				all[len(all)-1].command += more
			} else {
				all[len(all)-1].output = append(all[len(all)-1].output, strings.TrimSuffix(line, "\n"))
			}
		}
	}
	return all
}

// up runs ruche up on free ports, and returns the first.
func (s shell) up() (addr string) {
	for range setUps {
		// It uses six in a row.

		port := firstPort + lastPort.Add(6)%portCount - 5
		p := s.start("up", "--port", fmt.Sprint(port))
		eventually(s.t, "ruche up has an outcome", func() bool { return !p.running() || strings.Contains(p.stdout(), "is up") })
		if p.running() {
			return fmt.Sprint("127.0.0.1:", port)
		}
		_ = os.RemoveAll(filepath.Join(s.home, ".local"))
	}
	s.t.Fatal("ruche up never started")
	return ""
}

func TestTheManualsCommandsDoWhatItShows(t *testing.T) {
	for _, tool := range []string{"bash", "curl"} {
		if _, err := exec.LookPath(tool); err != nil {
			t.Skip("the manual's commands need", tool)
		}
	}
	for _, name := range []string{"README.md", "docs/fleet.md", "docs/records.md", "docs/offline.md"} {
		t.Run(name, func(t *testing.T) {
			user := newShell(t).with("PATH=" + filepath.Dir(binary) + string(os.PathListSeparator) + os.Getenv("PATH"))
			page := string(must(os.ReadFile(filepath.Join("../../..", name)))(t))
			commands := readTyped(strings.ReplaceAll(page, "127.0.0.1:7420", user.up()))
			if len(commands) == 0 {
				t.Fatal("the page has no commands")
			}
			for i, output := range user.typeIn(user.program("bash"), commands) {
				commands[i].check(t, output)
			}
		})
	}
}

// typeIn runs the commands in one shell, and returns the output of each, with its exit code as the last line.
func (s shell) typeIn(bash *exec.Cmd, commands []typed) []string {
	const mark = "\x1e"
	script := "exec 2>&1 </dev/null\n"
	for _, c := range commands {
		script += c.command + `printf '\n%d` + mark + `' $?` + "\n"
	}
	bash.Args, bash.SysProcAttr = append(bash.Args, "-c", script), &syscall.SysProcAttr{Setpgid: true}
	p := s.launch(bash)
	// The page may leave workers in the background.
	defer func() { _ = syscall.Kill(-bash.Process.Pid, syscall.SIGKILL) }()
	p.wait()
	outputs := strings.Split(p.stdout(), mark)
	if len(outputs) != len(commands)+1 {
		s.t.Fatalf("the shell stopped early:\n%s", p.stdout())
	}
	return outputs[:len(commands)]
}

func (c typed) check(t *testing.T, output string) {
	t.Helper()
	if failed := !strings.HasSuffix(output, "\n0"); failed != strings.HasSuffix(c.command, "# fails\n") {
		t.Errorf("$ %sended so:\n%s", c.command, output)
	}
	want := ""
	for _, line := range c.output {
		want += "^" + strings.ReplaceAll(regexp.QuoteMeta(line), "…", ".*") + "$(?s:.*)"
	}
	if !regexp.MustCompile("(?m)" + want).MatchString(output) {
		t.Errorf("$ %sprinted:\n%s\nand the page shows:\n%s", c.command, output, strings.Join(c.output, "\n"))
	}
}
