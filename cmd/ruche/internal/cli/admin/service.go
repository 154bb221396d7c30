package admin

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/cmdline"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
	"github.com/ruchehq/ruche/cmd/ruche/internal/exit"
	"github.com/ruchehq/ruche/cmd/ruche/internal/local"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
	"github.com/ruchehq/ruche/cmd/ruche/internal/service"
	"github.com/ruchehq/ruche/internal/build"
	"github.com/ruchehq/ruche/internal/refuse"
)

func serviceCmd(s *session.Session) *cobra.Command {
	cmd := cmdline.Family("service", "Keep a cluster running on this machine, with no terminal",
		cmdline.Standalone(serviceInstallCmd(s)), cmdline.Standalone(serviceStatusCmd(s), "timeout"), cmdline.Standalone(serviceRemoveCmd(s)))
	cmd.AddCommand(cmdline.Standalone(serviceRunCmd()))
	return cmd
}

// serviceRunCmd is what the service manager runs. Unlike "ruche up", it leaves the current context alone, and never creates a
// cluster: a folder that is missing may be on a disk that is not mounted yet.
func serviceRunCmd() *cobra.Command {
	cmd := &cobra.Command{
		Use: "run --data-dir FOLDER", Short: "Run the service's cluster", Example: "  ruche service run --data-dir ./cluster", Hidden: true,
	}
	options := local.Options{Ready: func(local.Cluster) error { return nil }}
	folderFlag(cmd, &options.Dir)
	level := logLevelFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if _, err := local.Read(options.Dir); err != nil {
			return err
		}
		options.LogLevel = *level
		return local.Run(cmd.Context(), options)
	}
	return cmd
}

// installedService returns the manager, and its service's definition, which is zero if there is none.
func installedService() (*service.Manager, service.Definition, error) {
	manager, err := service.Open()
	if err != nil {
		return nil, service.Definition{}, err
	}
	installed, err := manager.Installed()
	return manager, installed, err
}

// serviceStatus describes a service whose cluster has answered.
type serviceStatus struct {
	ClusterID  string   `json:"clusterId"`
	Endpoints  []string `json:"endpoints"`
	Console    string   `json:"console"`
	DataDir    string   `json:"dataDir"`
	Log        string   `json:"log"`
	Definition string   `json:"definition"`
	Program    string   `json:"program"`
	Version    string   `json:"version"`
	PID        int      `json:"pid"`
}

func (status serviceStatus) table() output.Table {
	return output.Table{
		{"  Endpoints", strings.Join(status.Endpoints, ",")}, {"  Console", status.Console}, {"  Data", status.DataDir}, {"  Log", status.Log},
		{"  Definition", status.Definition}, {"  Program", status.Program}, {"  Version", status.Version}, {"  Process", status.PID},
	}
}

// askService fails with NO_COORDINATOR unless the service's process is running, and its cluster answers in time.
func askService(ctx context.Context, manager *service.Manager, d service.Definition, timeout time.Duration) (serviceStatus, error) {
	state, err := manager.State(ctx)
	if err != nil {
		return serviceStatus{}, err
	}
	down := func(format string, args ...any) error {
		return exit.WithHint(refuse.With(api.ReasonNoCoordinator, format, args...),
			"for the cause, see %s; to start it again, run: ruche service install", manager.Errors)
	}
	if state.PID == 0 {
		return serviceStatus{}, down("the service for %s is not running; its state is: %s", d.DataDir, state.Detail)
	}
	saved, err := local.Read(d.DataDir)
	if err != nil {
		return serviceStatus{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	status, err := statusAt(ctx, client.Config{Endpoints: saved.URLs, Token: saved.OperatorToken, Timeout: timeout})
	if err != nil {
		return serviceStatus{}, down("the service for %s is running, and does not answer: %s", d.DataDir, exit.AsRefusal(err).Message)
	}
	if status.Coordinator == "" {
		return serviceStatus{}, down("the service for %s is running, and its cluster has no coordinator", d.DataDir)
	}
	answered := serviceStatus{
		ClusterID: status.Header.ClusterId, Endpoints: saved.URLs, Console: consoleURL(saved.URLs[0]), DataDir: d.DataDir, Log: saved.LogPath,
		Definition: manager.Path, Program: d.Program, PID: state.PID,
	}
	for _, node := range status.Nodes {
		if node.Url == saved.URLs[0] {
			answered.Version = node.Version
		}
	}
	return answered, nil
}

func statusAt(ctx context.Context, config client.Config) (*api.GetStatusResponse, error) {
	c, err := client.Connect(ctx, config)
	if err != nil {
		return nil, err
	}
	defer c.Close()
	return c.GetStatus(ctx, &api.GetStatusRequest{})
}

func serviceStatusCmd(s *session.Session) *cobra.Command {
	return &cobra.Command{
		Use:   "status",
		Short: "Show whether the service is running and answers",
		Long: `Show whether the service is running and answers. It exits with 3 if there is no
service, and with 7 if it is stopped or does not answer.`,
		Example: "  ruche service status",
		RunE: func(cmd *cobra.Command, _ []string) error {
			if s.Timeout <= 0 {
				return refuse.Invalid("--timeout must be above 0, such as 10s")
			}
			manager, installed, err := installedService()
			if err != nil {
				return err
			}
			if installed == (service.Definition{}) {
				return exit.WithHint(refuse.With(api.ReasonNotFound, "no service is installed"), "install one with: ruche service install")
			}
			status, err := askService(cmd.Context(), manager, installed, s.Timeout)
			return s.Reply(status, err, func() {
				s.Out.Line("The service is running.")
				s.Out.BlankLine()
				s.Out.Table(status.table())
				if status.Version != build.Version() {
					s.Out.BlankLine()
					s.Out.Line("This ruche is %s. To have the service run it: ruche service install", build.Version())
				}
			})
		},
	}
}

func serviceRemoveCmd(s *session.Session) *cobra.Command {
	return &cobra.Command{
		Use:   "remove",
		Short: "Stop and remove the service, and keep its data",
		Long: `Stop the service and remove its definition. The cluster's folder and the saved
context stay, so "ruche up" or "ruche service install" can resume it.`,
		Example: "  ruche service remove",
		RunE: func(cmd *cobra.Command, _ []string) error {
			manager, installed, err := installedService()
			if err != nil {
				return err
			}
			if installed == (service.Definition{}) {
				return s.Print(map[string]any{"removed": false}, func() { s.Out.Line("No service is installed.") })
			}
			if err := manager.Remove(cmd.Context()); err != nil {
				return fmt.Errorf("remove the service: %w", err)
			}
			return s.Print(map[string]any{"removed": true, "dataDir": installed.DataDir}, func() {
				s.Out.Line("The service is stopped and removed. Its data stays in %s.", installed.DataDir)
				s.Out.Line("To resume it: %s", output.Command("ruche", "up", "--data-dir", installed.DataDir))
			})
		},
	}
}
