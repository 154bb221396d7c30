package host

import (
	"cmp"
	"encoding/json"
	"io"
	"regexp"
	"strings"

	"github.com/tailscale/hujson"

	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
)

const hookSeconds = 10

// events returns the moments at which the host lets a hook add to a model's context.
func (h Host) events() []string {
	if h.flat {
		return []string{"sessionStart", "postToolUse"}
	}
	return []string{"SessionStart", "UserPromptSubmit", "PostToolUse"}
}

func (h Host) addHooks(text, program string) (string, error) {
	doc, err := parseDocument(text)
	if err != nil {
		return "", err
	}
	command := output.Command(program, "hook", h.Name)
	var entry any = map[string]any{"hooks": []any{map[string]any{"type": "command", "command": command, "timeout": hookSeconds}}}
	if h.flat {
		entry = map[string]any{"command": command, "timeout": hookSeconds}
		if doc.find("version") == nil {
			err = doc.set(1, "version")
		}
	}
	for _, event := range h.events() {
		if !h.renewHook(doc.find("hooks", event), command) {
			err = cmp.Or(err, doc.add(entry, "hooks", event))
		}
	}
	return doc.root.String(), err
}

// renewHook points an entry of ours at the present program, and reports whether there was one.
func (h Host) renewHook(entries *hujson.Value, command string) (found bool) {
	if entries == nil {
		return false
	}
	ours := regexp.MustCompile(`^('[^']*ruche[^'/]*'|\S*ruche[^\s/]*) hook ` + h.Name + `$`)
	for v := range entries.All() {
		text, ok := v.Value.(hujson.Literal)
		if !ok || text.String() != command && !ours.MatchString(text.String()) {
			continue
		}
		found = true
		if text.String() != command {
			v.Value = hujson.String(command)
		}
	}
	return found
}

// Event is what a host tells a hook.
type Event struct {
	Name           string   `json:"hook_event_name"`
	Dir            string   `json:"cwd"`
	WorkspaceRoots []string `json:"workspace_roots"`
	CursorVersion  string   `json:"cursor_version"`
	SessionID      string   `json:"session_id"`
	// AgentID is set inside a subagent.
	AgentID string `json:"agent_id"`
}

// ReadEvent reports false for an event that is not this host's: Cursor also runs Claude Code's hooks.
func (h Host) ReadEvent(input io.Reader) (e Event, ours bool, err error) {
	err = json.NewDecoder(input).Decode(&e)
	if len(e.WorkspaceRoots) > 0 {
		e.Dir = e.WorkspaceRoots[0]
	}
	return e, h.flat || e.CursorVersion == "", err
}

// EnvironmentOf returns what a command of the session that had the event would find in its variables.
func (h Host) EnvironmentOf(e Event) Environment {
	env := Environment{Clients: []string{h.Name}}
	switch h.Name {
	case "claude":
		// Its subagents share the session's servers.
		env.SessionID, env.PID = e.SessionID, ReadEnvironment(false).PID
	case "codex":
		// The session's id is that of its first thread.
		env.Thread = cmp.Or(e.AgentID, e.SessionID)
	}
	return env
}

// IsStart reports whether the event begins a session.
func (e Event) IsStart() bool {
	return strings.EqualFold(e.Name, "SessionStart")
}

// IsFrequent reports whether the event follows every use of a tool.
func (e Event) IsFrequent() bool {
	return strings.EqualFold(e.Name, "PostToolUse")
}

// Context returns the output with which a hook adds text to the model's context.
func (h Host) Context(e Event, text string) any {
	if h.flat {
		return map[string]string{"additional_context": text}
	}
	return map[string]any{"hookSpecificOutput": map[string]string{"hookEventName": e.Name, "additionalContext": text}}
}
