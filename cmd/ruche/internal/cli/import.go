package cli

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cmd/ruche/internal/contexts"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/wire"
)

func (a *app) contextImport() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "import FILE",
		Short: "Save a cluster that another machine exported",
		Long: `Add a file from "ruche context export" to the saved context, or with - standard input.

The tokens of other callers stay, and a repeat is safe. The cluster becomes the
current one if there is none. Nothing is sent to it.`,
		Example:           "  ruche context import alice.json\n  ruche context import - < alice.json",
		ValidArgsFunction: completeFiles,
	}
	use := cmd.Flags().Bool("use", false, "make it the current cluster, and let its operator's token replace a saved one")
	cmd.RunE = func(cmd *cobra.Command, args []string) error { return a.importCluster(cmd.Context(), args[0], *use) }
	return cmd
}

func (a *app) importCluster(ctx context.Context, path string, use bool) error {
	if wire.FindToken(path) >= 0 {
		return refuse.Invalid("FILE is the path of an export, not a token; give a token as RUCHE_TOKEN")
	}
	text, err := a.readDocument(ctx, path)
	if err != nil {
		return err
	}
	e, err := contexts.ParseExport([]byte(text))
	if err != nil {
		return refuse.Invalid("%s cannot be imported: %s", sourceName(path), wire.HideTokens(err.Error()))
	}
	var (
		current  string
		replaced bool
		clash    error
	)
	err = a.updateContext(func(known *contexts.Context) {
		replaced, clash = known.Import(e, use)
		current = known.Current
	})
	if clash != nil {
		return withHint(refuse.With(api.ReasonAlreadyExists, "%v, so nothing was imported", clash),
			"check where the export came from; to keep both, set RUCHE_CONTEXT to another file; a new operator's token needs --use")
	}
	if err != nil {
		return err
	}
	summary := summarise(e)
	summary["current"], summary["replaced"] = current == e.ClusterID, replaced
	return a.print(summary, func() {
		a.out.Line("Imported cluster %s with %s.", e.ClusterID, tokenIn(e))
		if replaced {
			a.out.Line("It takes the place of another token that was saved for this agent.")
		}
		a.suggestAfterImport(e, current)
	})
}

func (a *app) suggestAfterImport(e *contexts.Export, current string) {
	if a.endpoints != "" || a.tokenFile != "" || a.env.IsSet("token") {
		a.out.Line("Your settings give endpoints or a token, which come before the context; remove them to use what was imported.")
	}
	check := []any{"whoami"}
	switch {
	case e.Agent != nil:
		swarm, name, _ := strings.Cut(e.Agent.Key, "/")
		if check = append(check, "--as", name); e.Agent.Key != contexts.AgentKey(a.swarm, name) {
			check = append(check, "--swarm", swarm)
		}
	case e.OperatorToken == "":
		a.out.Line("To act there, set RUCHE_TOKEN or import an export that holds a token.")
		check = []any{"describe"}
	}
	if current == e.ClusterID {
		a.out.Line("It is the current context. Try:")
	} else {
		a.out.Line("The current context is still cluster %s. To change it, and try this one:", current)
		a.out.Line("  ruche context use %s", e.ClusterID)
	}
	a.out.Line("  %s", a.commandLine(check, "config"))
}
