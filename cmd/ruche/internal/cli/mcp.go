package cli

import (
	"context"
	"os"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/bridge"
	"github.com/ruchehq/ruche/cmd/ruche/internal/host"
	"github.com/ruchehq/ruche/cmd/ruche/internal/show"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/sleep"
)

// bridgePatience rides out an election, and leaves a model time to do something else.
const bridgePatience = 10 * time.Second

func (a *app) mcp() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "mcp",
		Short: "Serve one agent's tools to a model, over MCP",
		Long: `Serve one agent's tools to a model, over MCP on standard input and output. An MCP
client starts this; "ruche setup" tells it how.

It acts as the agent of --as or of the token given or, with --client or neither, as the
worktree's own. At the first tool call it takes the agent's lease, and with it the tasks
and claims of any earlier bridge. It keeps them until it exits, and for --ttl after.`,
		Example: "  ruche mcp --client claude\n  ruche mcp --as alice --ttl 10m",
	}
	ttl := durationpb.New(5 * time.Minute)
	hostName := cmd.Flags().String("client", "", "act as the worktree's agent for this `client`: "+commas(host.Names()))
	dir := cmd.Flags().String("dir", "", "a `folder` in the worktree, if not the present one")
	durationFlag(cmd, &ttl, "ttl", "`duration` for which tasks and claims outlast the bridge (default 5m)")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		ctx, stop := context.WithCancel(cmd.Context())
		defer stop()
		go stopWithParent(ctx, os.Getppid(), stop)
		if *hostName != "" {
			h, err := host.Named(*hostName)
			if *hostName = h.Name; err != nil {
				return err
			}
		}
		if ttl.AsDuration() < time.Second || ttl.AsDuration() > 24*time.Hour {
			return refuse.Invalid("--ttl must be from 1s to 24h")
		}
		if show.IsTerminal(a.stdin) {
			a.notes.Line("ruche: waiting for an MCP client on standard input; to connect one, see: ruche setup --help")
		}
		if !a.namesAgent(*hostName) {
			if err := a.refuseTyped(forWorktreeAgent, "endpoints", "ca", "swarm"); err != nil {
				return err
			}
		}
		a.shortenTimeout(bridgePatience)
		config := a.bridgeConfig(ctx, *hostName, *dir)
		config.TTL = ttl.AsDuration()
		return bridge.Serve(ctx, config, &mcp.StdioTransport{})
	}
	return cmd
}

// namesAgent reports whether the settings say who the bridge is. Otherwise it is the worktree's agent.
func (a *app) namesAgent(hostName string) bool {
	return a.wasTyped("as") || a.wasTyped("token-file") || hostName == "" && a.as+a.tokenFile+a.env.GetString("token") != ""
}

func (a *app) bridgeConfig(ctx context.Context, hostName, dir string) bridge.Config {
	dirs := []string{dir, projectDir(hostName)}
	tree, _ := findTree(ctx, dirs...)
	named := a.namesAgent(hostName)
	config := bridge.Config{Tree: tree, Dormant: !named && hostName != "" && a.repositoryOf(tree) == nil}
	config.Connect = func(ctx context.Context) (*client.Client, error) {
		if named {
			target, err := a.clientConfig(ctx, agentOnly)
			if err != nil {
				return nil, err
			}
			return dial(ctx, target)
		}
		// It may have been set up since the bridge started.
		tree, err := findTree(ctx, dirs...)
		if err != nil {
			return nil, refuse.With(api.ReasonUnauthenticated, "%v, so there is no agent to act as; start in one, or give ruche mcp --dir or --as", err)
		}
		r := a.repositoryOf(tree)
		if r == nil {
			return nil, refuse.With(api.ReasonUnauthenticated, "Ruche is not set up for %s; to use it, run ruche setup there, and restart this MCP server", tree.Root)
		}
		return a.worktreeClient(ctx, r, hostName)
	}
	return config
}

// projectDir is where Claude Code says that it was started. Other hosts may only have inherited the variable.
func projectDir(hostName string) string {
	if hostName != "claude" {
		return ""
	}
	return os.Getenv("CLAUDE_PROJECT_DIR")
}

// stopWithParent is for a host that dies while some other child of its keeps our input open.
func stopWithParent(ctx context.Context, parent int, stop func()) {
	for sleep.For(ctx, time.Second) {
		if os.Getppid() != parent {
			stop()
		}
	}
}
