package admin

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/cmdline"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
	"github.com/ruchehq/ruche/cmd/ruche/internal/local"
	"github.com/ruchehq/ruche/cmd/ruche/internal/process"
	"github.com/ruchehq/ruche/cmd/ruche/internal/service"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/sleep"
)

const (
	// serviceStartTimeout is how long a service whose process is running has to answer.
	serviceStartTimeout = 2 * time.Minute
	// serviceSpawnTimeout is how long the manager has to start that process.
	serviceSpawnTimeout = 3 * time.Second
	servicePoll         = 100 * time.Millisecond
)

func serviceInstallCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "install",
		Short: "Run a cluster in the background, now and at each login",
		Long: `Run a cluster in the background, now and at each login, as a systemd user unit on
Linux or a launchd agent on macOS. It is saved as the current context.

A new cluster has one node. A folder that "ruche up" made keeps its data, nodes and
ports; stop "ruche up" first. After you upgrade or move ruche, run this again, to
restart the service on the new program.`,
		Example: `  ruche service install
  ruche service install --data-dir ./cluster --port 8420`,
	}
	var options local.Options
	flags := cmd.Flags()
	flags.StringVar(&options.Dir, "data-dir", "", "`folder` for the cluster; by default the service's present one, or else that of ruche up")
	port := flags.Int("port", local.DefaultPort, "the first port of a new cluster")
	cmdline.FromEnvironment(flags, "data-dir")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *port < 1 {
			return refuse.Invalid("--port must be above 0")
		}
		if flags.Changed("port") {
			options.Port = *port
		}
		return installService(cmd.Context(), s, options)
	}
	return cmd
}

func installService(ctx context.Context, s *session.Session, options local.Options) error {
	manager, old, err := installedService()
	if err != nil {
		return err
	}
	if options.Dir == "" {
		options.Dir = old.DataDir
	}
	definition, err := defineService(options.Dir)
	if err != nil {
		return err
	}
	options.Dir = definition.DataDir
	if _, err := local.Read(options.Dir); errors.Is(err, local.ErrNoCluster) {
		options.Nodes = 1
	}
	cluster, err := replaceService(ctx, manager, old, definition, options)
	if err != nil {
		return err
	}
	previous, err := saveLocalContext(s, cluster)
	if err != nil {
		return err
	}
	status, err := awaitService(ctx, manager, definition)
	return s.Reply(status, err, func() {
		s.Out.Line("Ruche is running in the background, and starts whenever you log in.")
		s.Out.BlankLine()
		s.Out.Table(status.table())
		s.Out.BlankLine()
		if len(cluster.Nodes) > 1 {
			s.Out.Line("The cluster keeps the %d nodes that ruche up gave it.", len(cluster.Nodes))
		}
		if old.DataDir != "" && old.DataDir != definition.DataDir {
			s.Out.Line("The service used to run %s, whose data stays there.", old.DataDir)
		}
		printLocalNotes(s, cluster, previous)
		s.Out.Line("To stop it and keep its data: ruche service remove")
	})
}

// defineService returns a service that runs this program on a folder, or on the default one for "".
func defineService(dir string) (service.Definition, error) {
	program, temporary, err := process.Executable()
	if err != nil {
		return service.Definition{}, fmt.Errorf("find this program: %w", err)
	}
	if temporary {
		return service.Definition{}, refuse.Invalid("go run made this ruche, and will remove it; first run: go install ./cmd/ruche")
	}
	dir, err = localDir(dir)
	if err != nil {
		return service.Definition{}, err
	}
	definition := service.Definition{Program: program, DataDir: dir}
	return definition, definition.Check()
}

// replaceService runs the cluster once in this process before the manager gets it, so that whatever is wrong with the folder
// or the ports is an error of this command. The old service is then left as it was.
func replaceService(
	ctx context.Context, manager *service.Manager, old, d service.Definition, options local.Options,
) (local.Cluster, error) {
	before, err := manager.State(ctx)
	if err != nil {
		return local.Cluster{}, err
	}
	if before.PID != 0 && old == (service.Definition{}) {
		return local.Cluster{}, fmt.Errorf("a service named ruche is running as process %d, and %s does not define it; stop that service first",
			before.PID, manager.Path)
	}
	if err := manager.Stop(ctx); err != nil {
		return local.Cluster{}, err
	}
	cluster, err := local.Prepare(ctx, options)
	if errors.Is(err, local.ErrInUse) {
		err = fmt.Errorf("ruche up is running in %s; stop it with Ctrl-C, and run this again: the service then takes over its data", d.DataDir)
	}
	if err == nil {
		err = manager.Write(d)
	}
	if err == nil || before.PID != 0 {
		err = errors.Join(err, manager.Start(context.WithoutCancel(ctx)))
	}
	return cluster, err
}

// awaitService returns once the service answers, or its process has gone.
func awaitService(ctx context.Context, manager *service.Manager, d service.Definition) (serviceStatus, error) {
	for start := time.Now(); ; sleep.For(ctx, servicePoll) {
		status, err := askService(ctx, manager, d, serviceSpawnTimeout)
		if err == nil {
			return status, nil
		}
		limit := serviceStartTimeout
		if state, _ := manager.State(ctx); state.PID == 0 {
			limit = serviceSpawnTimeout
		}
		if ctx.Err() != nil || time.Since(start) > limit {
			return status, err
		}
	}
}
