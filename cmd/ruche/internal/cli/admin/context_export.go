package admin

import (
	"context"
	"strings"

	"encoding/json"
	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/settings"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/stdio"
	"github.com/ruchehq/ruche/cmd/ruche/internal/contexts"
	"github.com/ruchehq/ruche/cmd/ruche/internal/exit"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
	"github.com/ruchehq/ruche/internal/refuse"
)

func contextExportCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "export FILE",
		Short: "Write the current cluster and one token, for another machine",
		Long: `Write the current cluster's id, endpoints and CA to a file for "ruche context import",
or with - to standard output. --endpoints and --ca take the place of the saved ones.

It holds one saved token: the operator's, or with --as NAME that agent's alone. Only
you can read the file, and it replaces nothing but an earlier export.`,
		Example: `  ruche context export alice.json --as alice
  ruche context export cluster.json --no-token
  ruche context export - | ssh laptop ruche context import -`,
	}
	withoutToken := cmd.Flags().Bool("no-token", false, "leave out every token")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *withoutToken && s.WasTyped("as") {
			return refuse.Invalid("--as asks for a token and --no-token for none; give one")
		}
		if err := checkExportFlags(s.Settings, *withoutToken); err != nil {
			return err
		}
		e, cluster, err := exportCluster(cmd.Context(), s)
		if err == nil && !*withoutToken {
			err = exportToken(cmd.Context(), s, e, cluster)
		}
		if err != nil {
			return err
		}
		if err := e.Prepare(); err != nil {
			return refuse.Invalid("cluster %s cannot be exported: %v", e.ClusterID, err)
		}
		if err := writeExport(s.Streams, args[0], e); err != nil {
			return err
		}
		return printExport(s.Streams, args[0], e)
	}
	return cmd
}

func checkExportFlags(cfg *settings.Settings, withoutToken bool) error {
	switch {
	case withoutToken:
		return cfg.RefuseTyped("with --no-token", "token-file", "swarm")
	case cfg.As == "":
		return cfg.RefuseTyped("without --as, since the operator's token is for every swarm", "swarm")
	}
	return nil
}

// exportCluster returns an export of the current cluster with no token, and the cluster's entry.
func exportCluster(ctx context.Context, s *session.Session) (*contexts.Export, *contexts.Cluster, error) {
	known, err := s.LoadContext()
	if err != nil {
		return nil, nil, err
	}
	cluster := known.Clusters[known.Current]
	if cluster == nil {
		return nil, nil, refuse.With(api.ReasonNotFound, "no cluster is saved as current; see: ruche context list")
	}
	e := &contexts.Export{ClusterID: known.Current, Endpoints: cluster.Endpoints, CA: cluster.CA}
	// Endpoints from the environment or a config file may be another cluster's.
	if s.WasTyped("endpoints") {
		e.Endpoints = s.GivenEndpoints()
	}
	if s.CA != "" {
		text, err := s.ReadDocument(ctx, s.CA)
		if err != nil {
			return nil, nil, err
		}
		e.CA, err = contexts.CleanCA(text)
		if err != nil {
			return nil, nil, refuse.Invalid("%s: %v", s.CA, err)
		}
	}
	return e, cluster, nil
}

// exportToken adds the token that other commands would act with, so that an agent's shell never exports the operator's.
func exportToken(ctx context.Context, s *session.Session, e *contexts.Export, cluster *contexts.Cluster) error {
	token, err := s.GivenToken(ctx)
	switch {
	case err != nil:
		return err
	case token != "" && token != cluster.OperatorToken:
		return refuse.Invalid("a token is given that is not the saved operator's, and only a saved one can be exported; " +
			"give --as NAME or --no-token, or remove RUCHE_TOKEN and the token file from your settings")
	case token != "":
		e.OperatorToken = token
		return nil
	}
	token, err = s.SavedToken(cluster, session.AnyCaller)
	if err != nil {
		return exit.WithHint(err, "an export holds a token from the saved context; --no-token leaves it out")
	}
	if s.As == "" {
		e.OperatorToken = token
	} else {
		e.Agent = &contexts.ExportedAgent{Key: contexts.AgentKey(s.Swarm, s.As), Token: token}
	}
	return nil
}

func writeExport(std *stdio.Streams, path string, e *contexts.Export) error {
	if path == "" {
		return refuse.Invalid("FILE is empty; name a file, or - for standard output")
	}
	if path != stdio.Dash {
		if err := contexts.CheckExportPath(path); err != nil {
			return exit.AsInvalid(err)
		}
		return contexts.WriteJSON(path, e)
	}
	if output.IsTerminal(std.Stdout) {
		return refuse.Invalid("an export is not written to a terminal, where a token would stay on view; name a file, or use a pipe")
	}
	return printExportFile(std, e)
}

func printExportFile(std *stdio.Streams, e *contexts.Export) error {
	data, err := json.MarshalIndent(e, "", "  ")
	if err != nil {
		return err
	}
	std.Out.Raw(string(data) + "\n")
	return std.Out.Err()
}

func printExport(std *stdio.Streams, path string, e *contexts.Export) error {
	if contexts.AllLoopback(e.Endpoints) {
		std.Notes.Line("warning: every endpoint is on loopback, so another machine needs a tunnel to reach %s", strings.Join(e.Endpoints, ","))
	}
	if path == stdio.Dash {
		std.Note("Exported cluster %s with %s.", e.ClusterID, tokenIn(e))
		return nil
	}
	summary := summarise(e)
	summary["file"] = path
	return std.Print(summary, func() {
		std.Out.Line("Exported cluster %s with %s. Copy the file privately to the other machine, and run there:", e.ClusterID, tokenIn(e))
		std.Out.Line("  %s", output.Command("ruche", "context", "import", path))
	})
}

// tokenIn says whose token an export holds.
func tokenIn(e *contexts.Export) string {
	switch {
	case e.Agent != nil:
		return "the token of " + e.Agent.Key
	case e.OperatorToken != "":
		return "the operator's token"
	}
	return "no token"
}

// summarise describes an export to a program, without its token.
func summarise(e *contexts.Export) map[string]any {
	summary := map[string]any{"clusterId": e.ClusterID, "endpoints": e.Endpoints, "operator": e.OperatorToken != ""}
	if e.Agent != nil {
		summary["agent"] = e.Agent.Key
	}
	return summary
}
