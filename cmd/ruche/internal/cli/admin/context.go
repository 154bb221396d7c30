package admin

import (
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/cmdline"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/settings"
	"github.com/ruchehq/ruche/cmd/ruche/internal/contexts"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
	"github.com/ruchehq/ruche/internal/refuse"
)

func contextListCmd(s *session.Session) *cobra.Command {
	type entry struct {
		ClusterID string   `json:"clusterId"`
		Current   bool     `json:"current"`
		Endpoints []string `json:"endpoints"`
	}
	return &cobra.Command{
		Use:     "list",
		Short:   "List the saved clusters, without their tokens",
		Example: "  ruche context list",
		RunE: func(*cobra.Command, []string) error {
			known, err := s.LoadContext()
			if err != nil {
				return err
			}
			entries, table := []entry{}, output.Table{{"CLUSTER", "CURRENT", "OPERATOR", "AGENTS", "ENDPOINTS"}}
			for _, id := range slices.Sorted(maps.Keys(known.Clusters)) {
				cluster := known.Clusters[id]
				entries = append(entries, entry{id, id == known.Current, cluster.Endpoints})
				table.Add(id, output.YesNo(id == known.Current), output.YesNo(cluster.OperatorToken != ""),
					len(cluster.Agents), strings.Join(cluster.Endpoints, ","))
			}
			return s.Print(map[string]any{"clusters": entries}, func() { s.Out.List(table, "No cluster is saved. Start one with: ruche up") })
		},
	}
}

func contextUseCmd(s *session.Session) *cobra.Command {
	return &cobra.Command{
		Use:     "use CLUSTER",
		Short:   "Make a saved cluster the current one",
		Long:    "Make a saved cluster the current one. The start of its id is enough.",
		Example: "  ruche context use 4f2a",
		RunE: func(_ *cobra.Command, args []string) error {
			id, err := findCluster(s.Settings, args[0])
			if err != nil {
				return err
			}
			if err := s.UpdateContext(func(known *contexts.Context) { known.Current = id }); err != nil {
				return err
			}
			return s.Print(map[string]string{"clusterId": id}, func() { s.Out.Line("The current context is cluster %s.", id) })
		},
	}
}

func contextForgetCmd(s *session.Session) *cobra.Command {
	return &cobra.Command{
		Use:     "forget CLUSTER",
		Short:   "Drop a saved cluster, with its tokens",
		Long:    "Drop a saved cluster, with its tokens, which may be the only copies. Give its whole id.",
		Example: "  ruche context forget 4f2ab7c3d2e5f6ga",
		RunE: func(_ *cobra.Command, args []string) error {
			id, err := findCluster(s.Settings, args[0])
			if err == nil && id != args[0] {
				return refuse.Invalid("this cannot be undone, so give the whole id, %s", id)
			} else if err != nil {
				return err
			}
			err = s.UpdateContext(func(known *contexts.Context) {
				delete(known.Clusters, id)
				if known.Current == id {
					known.Current = ""
				}
			})
			return s.Reply(map[string]string{"clusterId": id}, err, func() { s.Out.Line("Forgot cluster %s.", id) })
		},
	}
}

// findCluster returns the one saved id that starts so.
func findCluster(cfg *settings.Settings, start string) (string, error) {
	known, err := cfg.LoadContext()
	if err != nil {
		return "", err
	}
	ids := slices.DeleteFunc(slices.Collect(maps.Keys(known.Clusters)), func(id string) bool { return !strings.HasPrefix(id, start) })
	if len(ids) != 1 {
		return "", refuse.With(api.ReasonNotFound, "%d saved clusters have an id that starts with %s; see: ruche context list",
			len(ids), refuse.Quote(start))
	}
	return ids[0], nil
}

func contextCmd(s *session.Session) *cobra.Command {
	cmd := cmdline.Family("context", "Choose among the saved clusters, and take one to another machine",
		cmdline.Standalone(contextListCmd(s)), cmdline.Standalone(contextUseCmd(s)), cmdline.Standalone(contextForgetCmd(s)),
		cmdline.Without(contextExportCmd(s), "timeout"), cmdline.Standalone(contextImportCmd(s)))
	cmd.Long = `The saved context holds the endpoints, CA and tokens of each cluster that you have set
up. It is ruche/context.json in your configuration folder, or the file that
RUCHE_CONTEXT names. A saved token is sent only to the cluster that it belongs to.`
	return cmd
}
