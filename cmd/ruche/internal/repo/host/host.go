// Package host knows the programs that run coding agents: where each keeps its
// MCP servers, hooks and instructions, and in what form. It never sees a token.
package host

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ruchehq/ruche/cmd/ruche/internal/edit"
	"github.com/ruchehq/ruche/internal/refuse"
)

// serverName is Ruche's key among a host's MCP servers.
const serverName = "ruche"

// Host is one such program.
type Host struct {
	Name, Title string
	// Advice is what the user must still do in it for hooks to run.
	Advice string

	// folder is under the user's home or a project's root. variable moves the user's.
	folder, variable string
	// The files of MCP servers and of hooks, from folder.
	servers, projectServers, hooks string
	instructions                   string
	// fallbacks are the files of instructions that it reads if it finds none of its own.
	fallbacks []string
	// flat is set for Cursor, whose hooks file has a format of its own.
	flat bool
	args []string
}

var all = []Host{
	{
		Name: "claude", Title: "Claude Code", folder: ".claude", variable: "CLAUDE_CONFIG_DIR",
		servers: "../.claude.json", projectServers: "../.mcp.json", hooks: "settings.json", instructions: "CLAUDE.md",
		fallbacks: []string{"AGENTS.md", ".claude/AGENTS.md"},
	},
	{
		Name: "codex", Title: "Codex", folder: ".codex", variable: "CODEX_HOME",
		Advice:  "Codex runs a new hook once you have trusted it, in /hooks.",
		servers: "config.toml", projectServers: "config.toml", hooks: "hooks.json", instructions: "AGENTS.md",
	},
	{
		// Cursor does not start a server in the workspace.
		Name: "cursor", Title: "Cursor", folder: ".cursor", flat: true, args: []string{"--dir", "${workspaceFolder}"},
		servers: "mcp.json", projectServers: "mcp.json", hooks: "hooks.json", instructions: "AGENTS.md",
	},
}

// Names lists the hosts.
func Names() (names []string) {
	for _, h := range all {
		names = append(names, h.Name)
	}
	return names
}

// Named returns a host, or an error that lists them.
func Named(name string) (Host, error) {
	at := slices.IndexFunc(all, func(h Host) bool { return strings.EqualFold(h.Name, name) })
	if at < 0 {
		return Host{}, refuse.Invalid("%s is not a client that Ruche can set up; choose one of: %s",
			refuse.Quote(name), strings.Join(Names(), ", "))
	}
	return all[at], nil
}

// Options say what to put where.
type Options struct {
	// Root is the worktree's.
	Root string
	// Program is how a host is to run ruche.
	Program string
	// Project writes to the worktree's config files, not the user's.
	Project bool
	Hooks   bool
	// Instructions is text for the worktree's file of instructions, if any.
	Instructions string
}

// Plan returns the host's files as they should be, and writes nothing.
func (h Host) Plan(o Options) (files []*edit.File, err error) {
	servers, hooks, err := h.paths(o)
	if err != nil {
		return nil, err
	}
	plan := func(path string, mode fs.FileMode, change func(string) (string, error)) {
		f, failure := edit.Open(path, mode)
		if failure == nil {
			f.Text, failure = change(f.Text)
			if failure != nil {
				failure = fmt.Errorf("%s: %w", path, failure)
			}
		}
		files, err = append(files, f), errors.Join(err, failure)
	}
	mode := fs.FileMode(0o600)
	if o.Project {
		mode = 0o644
	}
	server := server{Type: "stdio", Command: o.Program, Args: append([]string{"mcp", "--client", h.Name}, h.args...)}
	if filepath.Ext(servers) == ".toml" {
		plan(servers, mode, server.intoTOML)
	} else {
		plan(servers, mode, server.intoJSON)
	}
	if o.Hooks {
		plan(hooks, mode, func(text string) (string, error) { return h.addHooks(text, o.Program) })
	}
	if o.Instructions != "" {
		block := edit.Block{
			Begin: "<!-- ruche: begin -->", Body: "## Working with other agents\n\n" + o.Instructions, End: "<!-- ruche: end -->",
		}
		plan(filepath.Join(o.Root, h.instructions), 0o644, func(text string) (string, error) {
			before, after, found := block.Cut(text)
			if strings.TrimSpace(before+after) == "" {
				return edit.Append(h.imports(o.Root), block.String()), nil
			}
			if found {
				return before + block.String() + after, nil
			}
			return edit.Append(text, block.String()), nil
		})
	}
	return files, err
}

// imports returns the lines that keep a file of only our instructions from hiding the user's own.
// Claude Code reads AGENTS.md only where it finds no CLAUDE.md.
func (h Host) imports(root string) (lines string) {
	own, _ := os.Stat(filepath.Join(root, h.instructions))
	for _, name := range h.fallbacks {
		info, err := os.Stat(filepath.Join(root, name))
		// One may be a link to the other.
		if err == nil && !os.SameFile(info, own) {
			lines += "@" + name + "\n"
		}
	}
	return lines
}

func (h Host) paths(o Options) (servers, hooks string, err error) {
	if o.Project {
		return filepath.Join(o.Root, h.folder, h.projectServers), filepath.Join(o.Root, h.folder, h.hooks), nil
	}
	if moved := os.Getenv(h.variable); moved != "" {
		return filepath.Join(moved, filepath.Base(h.servers)), filepath.Join(moved, h.hooks), nil
	}
	home, err := os.UserHomeDir()
	return filepath.Join(home, h.folder, h.servers), filepath.Join(home, h.folder, h.hooks), err
}

// server is the entry that starts the bridge.
type server struct {
	Type    string   `json:"type"`
	Command string   `json:"command"`
	Args    []string `json:"args"`
}

// keeping returns the server with any flags that the user added to its existing entry, such as --ttl.
func (s server) keeping(args []string) server {
	if len(args) > len(s.Args) && slices.Equal(args[:len(s.Args)], s.Args) {
		s.Args = args
	}
	return s
}

func (s server) intoJSON(text string) (string, error) {
	doc, err := parseDocument(text)
	if err != nil {
		return "", err
	}
	var old server
	doc.get(&old, "mcpServers", serverName)
	if old.Command == "" {
		err = doc.set(s, "mcpServers", serverName)
	} else {
		err = cmp.Or(doc.set(s.Command, "mcpServers", serverName, "command"),
			doc.set(s.keeping(old.Args).Args, "mcpServers", serverName, "args"))
	}
	return doc.root.String(), err
}
