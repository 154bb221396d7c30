//go:build system && unix

package e2e

import (
	"fmt"
	"io/fs"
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

const repositoryRoot = "../../.."

// manual returns the text of each page, by its path in the repository.
func manual(t *testing.T) map[string]string {
	repository, pages := os.DirFS(repositoryRoot), map[string]string{}
	for _, pattern := range []string{"README.md", "CHANGELOG.md", "docs/*.md", "api/*/README.md"} {
		names := must(fs.Glob(repository, pattern))(t)
		if len(names) == 0 {
			t.Fatal("no page matches", pattern)
		}
		for _, name := range names {
			pages[name] = string(must(fs.ReadFile(repository, name))(t))
		}
	}
	return pages
}

func TestTheManualsCommandsDoWhatItShows(t *testing.T) {
	for name, page := range manual(t) {
		// That page needs five machines, and has a test of its own.
		if name != "docs/operations.md" && consoleBlock.MatchString(page) {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				followPage(t, page)
			})
		}
	}
}

var loopbackAddr = regexp.MustCompile(`127\.0\.0\.1:\d+`)

// followPage types a page's commands as a reader would, with ruche up running and the Python client installed.
func followPage(t *testing.T, page string) {
	blocks := strings.Join(consoleBlock.FindAllString(page, -1), "")
	for _, tool := range []string{"bash", "curl", "python3"} {
		if _, err := exec.LookPath(tool); err != nil && (tool == "bash" || strings.Contains(blocks, tool)) {
			t.Skip("the page's commands need", tool)
		}
	}
	api := must(filepath.Abs(filepath.Join(repositoryRoot, "api")))(t)
	user := newShell(t).with("PATH="+filepath.Dir(binary)+string(os.PathListSeparator)+os.Getenv("PATH"),
		"PYTHONPATH="+filepath.Join(api, "python", "src"), "PYTHONDONTWRITEBYTECODE=1")
	if err := os.Symlink(api, filepath.Join(user.home, "api")); err != nil {
		t.Fatal(err)
	}
	// No command may reach a port of the developer's own.
	moved := map[string]string{"127.0.0.1:7420": user.up()}
	commands := readTyped(loopbackAddr.ReplaceAllStringFunc(blocks, func(addr string) string {
		if moved[addr] == "" {
			moved[addr] = freeAddr(t)
		}
		return moved[addr]
	}))
	for i, output := range user.typeIn(user.program("bash"), commands) {
		commands[i].check(t, output)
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
