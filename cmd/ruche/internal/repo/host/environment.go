package host

import (
	"cmp"
	"os"
	"slices"
	"strconv"
)

// marker is a variable that a coding agent sets for the commands that its model runs.
type marker struct {
	variable string
	// client is empty for one that Ruche does not set up.
	client string
	// inTerminals is set if an editor may also set the variable in a person's terminal.
	inTerminals bool
}

var markers = []marker{
	{variable: "CLAUDE_CODE_CHILD_SESSION", client: "claude"},
	{variable: "CLAUDECODE", client: "claude", inTerminals: true},
	{variable: "CLAUDE_CODE_SESSION_ID", client: "claude", inTerminals: true},
	{variable: "CLAUDE_PROJECT_DIR", client: "claude", inTerminals: true},
	{variable: "CODEX_THREAD_ID", client: "codex"},
	{variable: "CODEX_SANDBOX", client: "codex"},
	{variable: "CODEX_SANDBOX_NETWORK_DISABLED", client: "codex"},
	{variable: "CURSOR_AGENT", client: "cursor"},
	{variable: "GEMINI_CLI"},
	{variable: "OPENCODE", inTerminals: true},
	{variable: "AI_AGENT", inTerminals: true},
}

// Environment is what this process's variables say of the coding agent that started it.
type Environment struct {
	// Marker is the first variable that shows that there is one, or "".
	Marker string
	// Clients holds several if one coding agent runs another.
	Clients []string
	// SessionID and PID are Claude Code's, and Thread is Codex's.
	SessionID, Thread string
	PID               int
}

// ReadEnvironment assumes that a person runs a process at a terminal, unless a variable is set that only a model's commands get.
func ReadEnvironment(atTerminal bool) (e Environment) {
	for _, m := range markers {
		if os.Getenv(m.variable) == "" || m.inTerminals && atTerminal {
			continue
		}
		e.Marker = cmp.Or(e.Marker, m.variable)
		if m.client != "" {
			e.Clients = append(e.Clients, m.client)
		}
	}
	e.Thread = os.Getenv("CODEX_THREAD_ID")
	if slices.Contains(e.Clients, "claude") {
		e.SessionID = os.Getenv("CLAUDE_CODE_SESSION_ID")
		e.PID, _ = strconv.Atoi(os.Getenv("CLAUDE_PID"))
	}
	return e
}
