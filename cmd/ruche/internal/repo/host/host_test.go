package host

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// merge sets a host up in a project that has one file, twice, and returns that file.
func merge(t *testing.T, host, name, before string) (string, error) {
	t.Helper()
	root := t.TempDir()
	path := filepath.Join(root, name)
	h, err := Named(host)
	for _, err := range []error{err, os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(before), 0o640)} {
		if err != nil {
			t.Fatal(err)
		}
	}
	for again := range 2 {
		files, err := h.Plan(Options{Root: root, Program: "/my bin/ruche", Project: true, Hooks: true, Instructions: "Claim first."})
		if err != nil {
			return "", err
		}
		for _, f := range files {
			if err := f.Save(); err != nil || again == 1 && f.Changed() {
				t.Fatalf("%s: %v, and a second run changes:\n%s", f.Path, err, f.Diff())
			}
		}
	}
	after, err := os.ReadFile(path)
	if info, _ := os.Stat(path); info.Mode().Perm()&0o604 != 0o600 {
		t.Errorf("%s has the mode %v", name, info.Mode())
	}
	return string(after), err
}

func TestAConfigKeepsAllButOurEntry(t *testing.T) {
	const keys = "command = '/my bin/ruche'\nargs = ['mcp', '--client', 'codex']\n"
	for name, test := range map[string]struct{ host, file, before, after string }{
		"comments, order and numbers": {"claude", ".mcp.json",
			"{\n\t\"z\": 1e400, \"mcpServers\": {\n\t\t\"db\": {\"command\": \"a&b\"} // ours\n\t}\n}",
			"{\n\t\"z\": 1e400, \"mcpServers\": {\n\t\t\"db\": {\"command\": \"a&b\"}, // ours\n\t\t\"ruche\": {\n\t\t\t\"type\": \"stdio\",\n" +
				"\t\t\t\"command\": \"/my bin/ruche\",\n\t\t\t\"args\": [\n\t\t\t\t\"mcp\",\n\t\t\t\t\"--client\",\n\t\t\t\t\"claude\"\n\t\t\t]\n\t\t}\n\t}\n}"},
		"the user's additions to our entry": {"claude", ".mcp.json",
			`{"mcpServers": {"ruche": {"command": "old", "args": ["mcp", "--client", "claude", "--ttl", "1h"], "env": {"A": "b"}}}}`,
			`{"mcpServers": {"ruche": {"command": "/my bin/ruche", "args": ["mcp", "--client", "claude", "--ttl", "1h"], "env": {"A": "b"}}}}`},
		"hooks of others, and an old one of ours": {"cursor", ".cursor/hooks.json",
			`{"version": 1, "hooks": {"postToolUse": [{"command": "/old/ruche hook cursor"}], "sessionStart": [{"command": "x hook cursor"}]}}`,
			`{"version": 1, "hooks": {"postToolUse": [{"command": "'/my bin/ruche' hook cursor"}], "sessionStart": [{"command": "x hook cursor"},` +
				"\n      {\n        \"command\": \"'/my bin/ruche' hook cursor\",\n        \"timeout\": 10\n      }\n    ]}}"},
		"a file from Windows": {"codex", ".codex/config.toml",
			"\uFEFF# mine\r\nmodel = \"x\"\r\n",
			"\uFEFF# mine\r\nmodel = \"x\"\r\n\r\n[mcp_servers.ruche]\r\n" + strings.ReplaceAll(keys, "\n", "\r\n")},
		"an old table": {"codex", ".codex/config.toml",
			"[mcp_servers.\"ruche\"] # ours\nargs = [\n  \"old\",\n]\n# slow\ntool_timeout_sec = 90\ncommand = \"old\"\n[mcp_servers.ruche.env]\ncommand = \"x\"",
			"[mcp_servers.\"ruche\"] # ours\n" + keys + "# slow\ntool_timeout_sec = 90\n[mcp_servers.ruche.env]\ncommand = \"x\"\n"},
		"instructions": {"codex", "AGENTS.md",
			"# Ours\n<!-- ruche: begin -->\nold\n<!-- ruche: end -->\nMore",
			"# Ours\n<!-- ruche: begin -->\n## Working with other agents\n\nClaim first.\n<!-- ruche: end -->\nMore"},
	} {
		if got, err := merge(t, test.host, test.file, test.before); err != nil || got != test.after {
			t.Errorf("%s: %v:\n%s\nwant:\n%s", name, err, got, test.after)
		}
	}
}

func TestANewCLAUDEmdDoesNotHideAGENTSmd(t *testing.T) {
	const ours = "<!-- ruche: begin -->\n## Working with other agents\n\nClaim first.\n<!-- ruche: end -->\n"
	for name, test := range map[string]struct{ before, after string }{
		"none":                 {"", "@AGENTS.md\n\n" + ours},
		"only ours":            {ours, "@AGENTS.md\n\n" + ours},
		"ours, with an import": {"@AGENTS.md\n\n" + ours, "@AGENTS.md\n\n" + ours},
		"the user's own":       {"Mine\n", "Mine\n\n" + ours},
	} {
		root := t.TempDir()
		err := os.WriteFile(filepath.Join(root, "AGENTS.md"), []byte("Use tabs.\n"), 0o600)
		if err == nil && test.before != "" {
			err = os.WriteFile(filepath.Join(root, "CLAUDE.md"), []byte(test.before), 0o600)
		}
		if err != nil {
			t.Fatal(err)
		}
		files, err := all[0].Plan(Options{Root: root, Project: true, Instructions: "Claim first."})
		if err != nil || files[1].Text != test.after {
			t.Errorf("%s: %v:\n%s", name, err, files[1].Text)
		}
	}
}

func TestAPersonAtAnEditorsTerminalIsNoModel(t *testing.T) {
	for _, m := range markers {
		t.Setenv(m.variable, "")
	}
	t.Setenv("CLAUDECODE", "1")
	if person, model := ReadEnvironment(true), ReadEnvironment(false); person.Marker != "" || model.Marker != "CLAUDECODE" {
		t.Errorf("at a terminal it is %+v, and without one %+v", person, model)
	}
	t.Setenv("CLAUDE_CODE_CHILD_SESSION", "1")
	if ReadEnvironment(true).Marker == "" {
		t.Error("a model's command with a terminal is taken for a person's")
	}
}

func TestAnEmptyConfigIsFilledIn(t *testing.T) {
	for _, before := range []string{"", " \n", "{}", `{"mcpServers": null}`, `{"mcpServers": {"db": {},},}`} {
		got, err := merge(t, "cursor", ".cursor/mcp.json", before)
		var entry server
		if doc, err := parseDocument(got); err == nil {
			doc.get(&entry, "mcpServers", "ruche")
		}
		if err != nil || strings.Join(entry.Args, " ") != "mcp --client cursor --dir ${workspaceFolder}" {
			t.Errorf("%q became %s (%v)", before, got, err)
		}
	}
}

func TestAUTF16ConfigIsMergedAndSavedAsUTF8(t *testing.T) {
	want, _ := merge(t, "claude", ".mcp.json", `{"é": 1}`)
	got, err := merge(t, "claude", ".mcp.json", "\xff\xfe{\x00\"\x00\xe9\x00\"\x00:\x00 \x001\x00}\x00")
	if err != nil || got != want || !strings.Contains(got, `"é"`) {
		t.Errorf("got %q (%v), want %q", got, err, want)
	}
}

func TestAConfigThatCannotBeMergedIsNamedWithTheCause(t *testing.T) {
	for _, test := range []struct{ host, file, before, cause string }{
		{"claude", ".mcp.json", "{\n\"a\": }", "line 2"},
		{"claude", ".mcp.json", "[]", "does not hold a JSON object"},
		{"claude", ".mcp.json", `{"mcpServers": []}`, "mcpServers is not an object"},
		{"claude", ".mcp.json", "{\"caf\xe9\": 1}", "save it as UTF-8"},
		{"claude", ".claude/settings.json", `{"hooks": {"PostToolUse": {}}}`, "hooks.PostToolUse is not a list"},
		{"codex", ".codex/config.toml", "a = 1\nb = \n", "line 2"},
		{"codex", ".codex/config.toml", "mcp_servers = { db = { command = 'x' } }\n", "make [mcp_servers.ruche] hold: command ="},
	} {
		if _, err := merge(t, test.host, test.file, test.before); err == nil || !strings.Contains(err.Error(), test.file) ||
			!strings.Contains(err.Error(), test.cause) {
			t.Errorf("%q gave %v, want %s", test.before, err, test.cause)
		}
	}
}
