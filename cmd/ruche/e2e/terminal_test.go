//go:build system && unix

package e2e

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// terminal is a host in a process of its own, as Claude Code is: the parent of its bridge, and of its model's commands.
type terminal struct {
	*coder
	commands io.Writer
	output   *bufio.Reader
	// kill ends the host and its bridge, with no warning.
	kill func()
}

const endOfOutput = "exit code: "

// openTerminal starts ruche mcp with these flags. The host's variables are the worktree's shell's.
func (w worktree) openTerminal(flags ...string) *terminal {
	t := w.t
	const script = `"$0" mcp "$@" <&3 >&4 &
exec 3<&- 4>&-
while read -r line; do (eval "$line") </dev/null 2>&1; echo "` + endOfOutput + `$?"; done`
	bridgeIn, requests, err := os.Pipe()
	must(0, err)(t)
	replies, bridgeOut, err := os.Pipe()
	must(0, err)(t)
	host := w.program("sh", append([]string{"-c", script, binary}, flags...)...)
	host.Dir, host.ExtraFiles, host.SysProcAttr = w.dir, []*os.File{bridgeIn, bridgeOut}, &syscall.SysProcAttr{Setpgid: true}
	term := &terminal{commands: must(host.StdinPipe())(t), output: bufio.NewReader(must(host.StdoutPipe())(t))}
	must(0, host.Start())(t)
	_, _ = bridgeIn.Close(), bridgeOut.Close()
	transport := &mcp.IOTransport{Reader: replies, Writer: requests}
	session := must(mcp.NewClient(&mcp.Implementation{Name: "host"}, nil).Connect(t.Context(), transport, nil))(t)
	term.coder = &coder{worktree: w, session: session}
	term.kill = func() {
		if host.ProcessState == nil {
			_ = syscall.Kill(-host.Process.Pid, syscall.SIGKILL)
			// The session ends once the bridge has gone.
			_, _ = host.Wait(), session.Wait()
		}
	}
	t.Cleanup(term.kill)
	return term
}

// run runs a line in the model's shell, where $0 is ruche.
func (term *terminal) run(line string) (output string, succeeded bool) {
	fmt.Fprintln(term.commands, line)
	for {
		text := must(term.output.ReadString('\n'))(term.t)
		if last, code, ended := strings.Cut(text, endOfOutput); ended {
			return output + last, code == "0\n"
		}
		output += text
	}
}

// expect demands that a line succeeds or fails, and prints some text.
func (term *terminal) expect(success bool, line, text string) {
	term.t.Helper()
	if out, succeeded := term.run(line); succeeded != success || !strings.Contains(out, text) {
		term.t.Fatalf("%s (succeeded: %t) does not give %q:\n%s", line, succeeded, text, out)
	}
}

// commitOf returns a line that commits a change to one file, and leaves nothing staged if that is refused.
func commitOf(file string) string {
	return fmt.Sprintf(`echo more >>%s && git add %[1]s && git commit -q -m work || { git reset -q; false; }`, file)
}
