package admin

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/cmdline"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
	"github.com/ruchehq/ruche/cmd/ruche/internal/contexts"
	"github.com/ruchehq/ruche/cmd/ruche/internal/local"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
)

func upCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "up",
		Short: "Run a durable cluster on this machine",
		Long: `Run a durable cluster on this machine, in the foreground, until Ctrl-C.

The first run creates the cluster; later runs resume it, and upgrade one that an earlier
release made. It is saved as the current context, so other shells need no set-up. The
nodes listen on loopback, on two ports each, and log to a file in the data folder.
To run it with no terminal, see "ruche service".`,
		Example: `  ruche up
  ruche up --nodes 1 --data-dir ./cluster --port 8420`,
	}
	var options local.Options
	flags := cmd.Flags()
	flags.StringVar(&options.Dir, "data-dir", "", "`folder` for the cluster; by default ruche/local in your data folder")
	nodes := flags.Int("nodes", local.DefaultNodes, "how many nodes a new cluster has")
	port := flags.Int("port", local.DefaultPort, "the first port of a new cluster")
	cmdline.FromEnvironment(flags, "data-dir")
	level := logLevelFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if *nodes < 1 || *port < 1 {
			return refuse.Invalid("--nodes and --port must be above 0")
		}
		if flags.Changed("nodes") {
			options.Nodes = *nodes
		}
		if flags.Changed("port") {
			options.Port = *port
		}
		options.Dir, err = localDir(options.Dir)
		if err != nil {
			return err
		}
		options.LogLevel = *level
		options.Ready = func(cluster local.Cluster) error { return printLocalCluster(s, cluster, options.Dir) }
		err = local.Run(cmd.Context(), options)
		if errors.Is(err, local.ErrInUse) && isServiceRunningIn(cmd.Context(), options.Dir) {
			return fmt.Errorf("the service is already running the cluster in %s; use it as it is, or first run: ruche service remove", options.Dir)
		}
		return err
	}
	return cmd
}

// localDir returns the absolute path of a local cluster's folder, or the default one for "".
func localDir(given string) (string, error) {
	if given == "" {
		return local.DefaultDir()
	}
	return filepath.Abs(given)
}

func isServiceRunningIn(ctx context.Context, dir string) bool {
	manager, installed, err := installedService()
	if err != nil || installed.DataDir != dir {
		return false
	}
	state, _ := manager.State(ctx)
	return state.PID != 0
}

// saveLocalContext makes a local cluster the current context, and returns the id of the one that was.
func saveLocalContext(s *session.Session, cluster local.Cluster) (previous string, err error) {
	id := cluster.Nodes[0].ClusterID
	err = s.UpdateContext(func(known *contexts.Context) {
		entry := known.Ensure(id)
		entry.AddEndpoints(cluster.URLs()...)
		entry.OperatorToken, entry.CA = cluster.OperatorToken, string(cluster.Nodes[0].CA)
		previous, known.Current = known.Current, id
	})
	return previous, err
}

// printLocalNotes says what else the start of a local cluster has changed, and what would keep commands from using it.
func printLocalNotes(s *session.Session, cluster local.Cluster, previous string) {
	if cluster.Upgraded {
		s.Out.Line("The cluster was upgraded to feature level %d, so earlier releases can no longer run it.", store.Level)
	}
	if previous != "" && previous != cluster.Nodes[0].ClusterID {
		s.Out.Line("This is now the current context. To go back: ruche context use %s", previous)
	}
	if os.Getenv("RUCHE_ENDPOINTS") != "" || os.Getenv("RUCHE_TOKEN") != "" || s.ConfigFile != "" {
		s.Out.Line("RUCHE_ENDPOINTS, RUCHE_TOKEN and a config file come before the context; unset them to use this cluster.")
	}
}

// printLocalCluster makes a local cluster the current context, and says what to try.
func printLocalCluster(s *session.Session, cluster local.Cluster, dir string) error {
	previous, err := saveLocalContext(s, cluster)
	if err != nil {
		return err
	}
	id, console := cluster.Nodes[0].ClusterID, consoleURL(cluster.URLs()[0])
	reply := map[string]any{"clusterId": id, "endpoints": cluster.URLs(), "console": console, "dataDir": dir, "log": cluster.LogPath}
	return s.Print(reply, func() {
		s.Out.Line("Ruche is up. Ctrl-C stops it, and the same command resumes it.")
		s.Out.BlankLine()
		s.Out.Table(output.Table{
			{"  Endpoints", strings.Join(cluster.URLs(), ",")}, {"  Console", console}, {"  Data", dir}, {"  Log", cluster.LogPath},
		})
		s.Out.BlankLine()
		printLocalNotes(s, cluster, previous)
		s.Out.Line("In another shell, try:")
		s.Out.BlankLine()
		s.Out.Line("  ruche agent add alice")
		s.Out.Line("  ruche agent add bob")
		s.Out.Line(`  ruche send bob --as alice --work --body "Summarise the report"`)
		s.Out.Line("  ruche take --as bob")
		s.Out.Line("  ruche ui")
	})
}
