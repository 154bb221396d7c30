package repo

import (
	"context"
	"os"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/bridge"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/cmdline"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/settings"
	"github.com/ruchehq/ruche/cmd/ruche/internal/contexts"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
	"github.com/ruchehq/ruche/cmd/ruche/internal/process"
	"github.com/ruchehq/ruche/cmd/ruche/internal/repo/coding"
	"github.com/ruchehq/ruche/cmd/ruche/internal/repo/host"
	"github.com/ruchehq/ruche/cmd/ruche/internal/repo/worktree"
	"github.com/ruchehq/ruche/cmd/ruche/internal/traces"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/sleep"
)

// bridgeTimeout outlasts an election, but is short enough that a model can turn to something else.
const bridgeTimeout = 10 * time.Second

func mcpCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "mcp",
		Short: "Serve one agent's tools to a model, over MCP",
		Long: `Serve one agent's tools to a model, over MCP on standard input and output. An MCP
client starts this; "ruche setup" tells it how.

It acts as the agent of --as or of the token given or, with --client or neither, as one of
the worktree's that no live session has. At the first tool call it takes the agent's lease,
and inherits the tasks and claims of a bridge that has ended, but never of a live one. It
keeps them until it exits, and for --ttl after.`,
		Example: "  ruche mcp --client claude\n  ruche mcp --as alice --ttl 10m",
	}
	ttl := durationpb.New(5 * time.Minute)
	hostName := cmd.Flags().String("client", "", "act as the worktree's agent for this `client`: "+output.Commas(host.Names()))
	dir := cmd.Flags().String("dir", "", "a `folder` in the worktree, if not the present one")
	cmdline.DurationFlag(cmd, &ttl, "ttl", "`duration` for which tasks and claims outlast the bridge (default 5m)")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		ctx, stop := context.WithCancel(cmd.Context())
		defer stop()
		go stopWithParent(ctx, os.Getppid(), stop)
		if *hostName != "" {
			h, err := host.Named(*hostName)
			*hostName = h.Name
			if err != nil {
				return err
			}
		}
		if ttl.AsDuration() < time.Second || ttl.AsDuration() > 24*time.Hour {
			return refuse.Invalid("--ttl must be from 1s to 24h")
		}
		if output.IsTerminal(s.Stdin) {
			s.Notes.Line("ruche: waiting for an MCP client on standard input; to connect one, see: ruche setup --help")
		}
		if !namesAgent(s.Settings, *hostName) {
			if err := s.RefuseTyped(forWorktreeAgent, "endpoints", "ca", "swarm"); err != nil {
				return err
			}
		}
		s.ShortenTimeout(bridgeTimeout)
		config := bridgeConfig(ctx, s, *hostName, *dir)
		defer config.Session.Close()
		config.TTL, config.Tracer = ttl.AsDuration(), traces.Tracer()
		return bridge.Serve(ctx, config, &mcp.StdioTransport{})
	}
	return cmd
}

// namesAgent reports whether the settings say who the bridge is. Otherwise it is the worktree's agent.
func namesAgent(cfg *settings.Settings, hostName string) bool {
	return cfg.WasTyped("as") || cfg.WasTyped("token-file") || hostName == "" && cfg.As+cfg.TokenFile+os.Getenv("RUCHE_TOKEN") != ""
}

func bridgeConfig(ctx context.Context, s *session.Session, hostName, dir string) bridge.Config {
	project := projectDir(hostName)
	if _, err := os.Stat(dir); err == nil {
		// A folder that was named comes before the variable.
		project = ""
	}
	locate := func(ctx context.Context) (*worktree.Tree, error) { return findTree(ctx, dir, project) }
	tree, _ := locate(ctx)
	s.UseWorktree(tree)
	config := bridge.Config{Tree: tree, Session: coding.New(originOf(hostName, tree))}
	r := s.RepositoryOf(tree)
	if r != nil {
		config.Session.Open(r.Sessions())
	}
	if !namesAgent(s.Settings, hostName) {
		seated := &seatConnector{
			repositoryOf: s.RepositoryOf, session: config.Session, client: hostName, locate: locate, excluded: map[contexts.Seat]bool{},
		}
		config.Connect, config.SwitchAgent, config.RetireUnused = seated.connect, seated.switchAgent, seated.retireUnused
		config.Dormant = hostName != "" && r == nil
		return config
	}
	if path, err := s.ContextPath(); err == nil {
		config.Session.Open(coding.Beside(path))
	}
	config.Connect = func(ctx context.Context) (*client.Client, error) { return s.Dial(ctx, session.AgentOnly) }
	return config
}

func originOf(hostName string, tree *worktree.Tree) coding.Origin {
	origin := coding.Origin{Client: hostName, Host: process.Parent()}
	// Another host may only have inherited the variable.
	if hostName == "claude" || hostName == "" {
		origin.SessionID = host.ReadEnvironment(false).SessionID
	}
	if tree != nil {
		origin.Root, origin.GitDir = tree.Root, tree.GitDir
	}
	return origin
}

// projectDir is where Claude Code says that it was started. Other hosts may only have inherited the variable.
func projectDir(hostName string) string {
	if hostName != "claude" {
		return ""
	}
	return os.Getenv("CLAUDE_PROJECT_DIR")
}

// stopWithParent stops the bridge if its host dies while another child of the host keeps standard input open.
func stopWithParent(ctx context.Context, parent int, stop func()) {
	for sleep.For(ctx, time.Second) {
		if os.Getppid() != parent {
			stop()
		}
	}
}

// findTree returns the worktree that a session works in. dir is the folder that the host names, which may be
// empty or unexpanded, and project the one where Claude Code was started. Claude Code leaves that as it
// was when it enters another worktree, so dir wins unless it has left the repository.
func findTree(ctx context.Context, dir, project string) (*worktree.Tree, error) {
	if _, err := os.Stat(dir); err != nil {
		dir = "."
	}
	tree, err := worktree.Find(ctx, dir)
	if project == "" {
		return tree, err
	}
	home, failure := worktree.Find(ctx, project)
	if failure != nil || err == nil && tree.SharesRepository(home) {
		return tree, err
	}
	return home, nil
}
