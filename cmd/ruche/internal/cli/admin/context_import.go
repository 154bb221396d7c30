package admin

import (
	"context"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/stdio"
	"github.com/ruchehq/ruche/cmd/ruche/internal/contexts"
	"github.com/ruchehq/ruche/cmd/ruche/internal/exit"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/wire"
)

func contextImportCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "import FILE",
		Short: "Save a cluster that another machine exported",
		Long: `Add a file from "ruche context export" to the saved context, or with - standard input.

The tokens of other callers stay, and a repeat is safe. The cluster becomes the
current one if there is none. Nothing is sent to it.`,
		Example: "  ruche context import alice.json\n  ruche context import - < alice.json",
	}
	use := cmd.Flags().Bool("use", false, "make it the current cluster, and let its operator's token replace a saved one")
	cmd.RunE = func(cmd *cobra.Command, args []string) error { return importCluster(cmd.Context(), s, args[0], *use) }
	return cmd
}

func importCluster(ctx context.Context, s *session.Session, path string, use bool) error {
	if wire.FindToken(path) >= 0 {
		return refuse.Invalid("FILE is the path of an export, not a token; give a token as RUCHE_TOKEN")
	}
	text, err := s.ReadDocument(ctx, path)
	if err != nil {
		return err
	}
	e, err := contexts.ParseExport([]byte(text))
	if err != nil {
		return refuse.Invalid("%s cannot be imported: %s", stdio.SourceName(path), wire.HideTokens(err.Error()))
	}
	var (
		current  string
		replaced bool
		clash    error
	)
	err = s.UpdateContext(func(known *contexts.Context) {
		replaced, clash = known.Import(e, use)
		current = known.Current
	})
	if clash != nil {
		return exit.WithHint(refuse.With(api.ReasonAlreadyExists, "%v, so nothing was imported", clash),
			"check where the export came from; to keep both, set RUCHE_CONTEXT to another file; a new operator's token needs --use")
	}
	if err != nil {
		return err
	}
	summary := summarise(e)
	summary["current"], summary["replaced"] = current == e.ClusterID, replaced
	return s.Print(summary, func() {
		s.Out.Line("Imported cluster %s with %s.", e.ClusterID, tokenIn(e))
		if replaced {
			s.Out.Line("It takes the place of another token that was saved for this agent.")
		}
		suggestAfterImport(s, e, current)
	})
}

func suggestAfterImport(s *session.Session, e *contexts.Export, current string) {
	if s.Endpoints != "" || s.TokenFile != "" || os.Getenv("RUCHE_TOKEN") != "" {
		s.Out.Line("Your settings give endpoints or a token, which come before the context; remove them to use what was imported.")
	}
	check := []any{"whoami"}
	switch {
	case e.Agent != nil:
		swarm, name, _ := strings.Cut(e.Agent.Key, "/")
		check = append(check, "--as", name)
		if e.Agent.Key != contexts.AgentKey(s.Swarm, name) {
			check = append(check, "--swarm", swarm)
		}
	case e.OperatorToken == "":
		s.Out.Line("To act there, set RUCHE_TOKEN or import an export that holds a token.")
		check = []any{"describe"}
	}
	if current == e.ClusterID {
		s.Out.Line("It is the current context. Try:")
	} else {
		s.Out.Line("The current context is still cluster %s. To change it, and try this one:", current)
		s.Out.Line("  ruche context use %s", e.ClusterID)
	}
	s.Out.Line("  %s", s.CommandLine(check, "config"))
}
