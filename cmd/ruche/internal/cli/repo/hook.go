package repo

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/cmd/ruche/internal/bridge"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
	"github.com/ruchehq/ruche/cmd/ruche/internal/contexts"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
	"github.com/ruchehq/ruche/cmd/ruche/internal/repo/binding"
	"github.com/ruchehq/ruche/cmd/ruche/internal/repo/coding"
	"github.com/ruchehq/ruche/cmd/ruche/internal/repo/host"
	"github.com/ruchehq/ruche/internal/reach"
	"github.com/ruchehq/ruche/internal/refuse"
)

// hookTimeout is short because a model waits for the hook after each use of a tool.
const hookTimeout = 2 * time.Second

func hookCmd(s *session.Session) *cobra.Command {
	return &cobra.Command{
		Use:   "hook claude|codex|cursor",
		Short: "Tell a model that it has messages, from a client's hook",
		Long: `Tell a model that it has a message, a task or a loss. The hooks of "ruche setup --hooks" run
this, with the client's event on standard input. It marks nothing as read. It prints nothing
if there is no news, if the repository is not set up, or if the cluster cannot be reached.`,
		Example:           "  ruche hook claude < event.json",
		ValidArgsFunction: cobra.FixedCompletions(host.Names(), cobra.ShellCompDirectiveNoFileComp),
		RunE: func(cmd *cobra.Command, args []string) error {
			h, err := host.Named(args[0])
			if err != nil {
				return err
			}
			if output.IsTerminal(s.Stdin) {
				return refuse.Invalid("this reads a client's event from standard input; to install it, run: ruche setup %s --hooks", h.Name)
			}
			event, ours, err := h.ReadEvent(s.Stdin)
			if err != nil {
				// Not INVALID, whose exit code would make the host block the user's prompt.
				return fmt.Errorf("read the event: %w", err)
			}
			ctx, cancel := context.WithTimeout(reach.Once(cmd.Context()), hookTimeout)
			defer cancel()
			if line := hookMessage(ctx, s, h, event, ours); line != "" {
				s.Out.JSONLine(h.Context(event, line))
			}
			return nil
		},
	}
}

// hookMessage returns the text for the model, or "". It ignores every failure, which the next tool call will report.
func hookMessage(ctx context.Context, s *session.Session, h host.Host, event host.Event, ours bool) string {
	if !ours {
		return ""
	}
	tree, _ := findTree(ctx, event.Dir, projectDir(h.Name))
	r := s.RepositoryOf(tree)
	if r == nil {
		return ""
	}
	cluster, err := r.Load()
	if err != nil {
		return ""
	}
	agent := hookAgent(r, cluster, h, event)
	token := cluster.Agents[contexts.AgentKey(r.Swarm, agent)]
	if token == "" {
		return ""
	}
	c, err := r.Dial(ctx, cluster, token)
	if err != nil {
		return ""
	}
	defer c.Close()
	line, things, _ := bridge.InboxSummary(ctx, c)
	if line == "" || !markReported(filepath.Join(r.GitDir, "ruche-told-"+agent), things) && event.IsFrequent() {
		return ""
	}
	return "Ruche (use its MCP tools): " + line
}

// hookAgent returns the agent of the session that had the event or, before it has one, the agent that it is likely to get.
func hookAgent(r *binding.Repository, cluster *contexts.Cluster, h host.Host, event host.Event) string {
	records := r.Sessions().Records()
	own, certain := coding.CallerIn(r.Tree, h.EnvironmentOf(event)).Identify(records)
	// A session may start before its bridge does, and must not be taken for the one beside it.
	if sole, ok := coding.SoleAgent(own); ok && (certain || !event.IsStart()) {
		if sole.Swarm != r.SwarmID() {
			return ""
		}
		return sole.Agent
	}
	busy := coding.AgentsIn(records, r.SwarmID(), func(s coding.Record) bool { return s.Live })
	for n := 1; ; n++ {
		agent := r.Agents(cluster)[contexts.SeatOf(h.Name, n)]
		if !slices.Contains(busy, agent) {
			return agent
		}
	}
}

// markReported records what a model has been told, and reports whether any of it is new.
func markReported(path string, things []string) bool {
	text, _ := os.ReadFile(path)
	told := strings.Fields(string(text))
	if !slices.ContainsFunc(things, func(thing string) bool { return !slices.Contains(told, thing) }) {
		return false
	}
	// If this fails, the model is only told again.
	_ = os.WriteFile(path, []byte(strings.Join(things, "\n")), 0o600)
	return true
}
