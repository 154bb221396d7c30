//go:build system && unix

package e2e

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/pelletier/go-toml/v2"
)

type arguments = map[string]any

// worktree is a user's shell in one worktree.
type worktree struct {
	shell
	dir string
}

// newRepository returns the main worktree of a repository with one commit.
func (s shell) newRepository(name string) worktree {
	if _, err := exec.LookPath("git"); err != nil {
		s.t.Skip("this needs git")
	}
	s.env = slices.DeleteFunc(slices.Clone(s.env), regexp.MustCompile("^(GIT|CLAUDE|CODEX)_").MatchString)
	w := worktree{s.with("GIT_AUTHOR_NAME=a", "GIT_AUTHOR_EMAIL=a@example.com", "GIT_COMMITTER_NAME=a", "GIT_COMMITTER_EMAIL=a@example.com"),
		filepath.Join(s.home, name)}
	w.write("README.md", name)
	w.do("git", "init", "-q", "-b", "main")
	w.commit()
	return w
}

func (w worktree) addWorktree(name string) worktree {
	w.do("git", "worktree", "add", "-q", "../"+name)
	return worktree{w.shell, filepath.Join(w.home, name)}
}

func (w worktree) try(program string, args ...string) (string, error) {
	cmd := w.program(program, args...)
	cmd.Dir = w.dir
	out, err := cmd.CombinedOutput()
	return string(out), err
}

func (w worktree) do(program string, args ...string) string {
	w.t.Helper()
	out, err := w.try(program, args...)
	if err != nil {
		w.t.Fatalf("%s %v: %v:\n%s", program, args, err, out)
	}
	return out
}

func (w worktree) write(path, text string) {
	path = filepath.Join(w.dir, path)
	must(0, os.MkdirAll(filepath.Dir(path), 0o700))(w.t)
	must(0, os.WriteFile(path, []byte(text), 0o600))(w.t)
}

func (w worktree) commit() {
	w.t.Helper()
	w.do("git", "add", "-A")
	if out := w.do("git", "commit", "-q", "-m", "work"); out != "" {
		w.t.Fatalf("the commit said: %s", out)
	}
}

// coder is a coding agent: a host, the bridge that it started, and a worktree.
type coder struct {
	worktree
	session *mcp.ClientSession
	bridge  *exec.Cmd
	// thread is what Codex would name in each call.
	thread string
}

// open does what a host does: it starts the server in its config, with few of the user's variables.
func (w worktree) open(host string, flags ...string) *coder {
	w.t.Helper()
	var config struct {
		Servers map[string]struct {
			Command string
			Args    []string
		} `json:"mcpServers" toml:"mcp_servers"`
	}
	file, decode := map[string]string{"claude": ".claude.json", "codex": ".codex/config.toml", "cursor": ".cursor/mcp.json"}[host], json.Unmarshal
	if host == "codex" {
		decode = toml.Unmarshal
	}
	must(0, decode(must(os.ReadFile(filepath.Join(w.home, file)))(w.t), &config))(w.t)
	entry := config.Servers["ruche"]
	cmd := w.program(entry.Command, append(entry.Args, flags...)...)
	cmd.Env = []string{"HOME=" + w.home, "PATH=" + os.Getenv("PATH")}
	if at := slices.Index(cmd.Args, "${workspaceFolder}"); at >= 0 {
		cmd.Args[at] = w.dir
	} else {
		cmd.Dir = w.dir
	}
	session := must(mcp.NewClient(&mcp.Implementation{Name: host}, nil).Connect(w.t.Context(), &mcp.CommandTransport{Command: cmd}, nil))(w.t)
	w.t.Cleanup(func() { _ = session.Close() })
	return &coder{worktree: w, session: session, bridge: cmd}
}

func (c *coder) say(tool string, args arguments) string {
	c.t.Helper()
	params := &mcp.CallToolParams{Name: tool, Arguments: args}
	if c.thread != "" {
		params.Meta = mcp.Meta{"threadId": c.thread}
	}
	res := must(c.session.CallTool(c.t.Context(), params))(c.t)
	return res.Content[0].(*mcp.TextContent).Text
}

// call demands a reply that matches a pattern, and returns the number in the pattern's first group.
func (c *coder) call(tool string, args arguments, pattern string) uint64 {
	c.t.Helper()
	text := c.say(tool, args)
	found := regexp.MustCompile("(?s)" + pattern).FindStringSubmatch(text)
	if found == nil {
		c.t.Fatalf("in %s, %s %v does not fit %s:\n%s", filepath.Base(c.dir), tool, args, pattern, text)
	}
	n, _ := strconv.ParseUint(strings.Join(found[1:], ""), 10, 64)
	return n
}
