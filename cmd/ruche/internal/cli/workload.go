package cli

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/api/schemas"
	"github.com/ruchehq/ruche/cmd/ruche/internal/edit"
	"github.com/ruchehq/ruche/cmd/ruche/internal/format/workload"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
	"github.com/ruchehq/ruche/cmd/ruche/internal/pages"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/wire"
)

func (a *app) workload() *cobra.Command {
	return family("workload", "Describe a swarm in a file, and set one up from it",
		standalone(a.workloadInit(), "swarm"), standalone(a.workloadValidate(), "swarm"), a.workloadPlan(), a.workloadApply(),
		a.workloadExport(), standalone(a.workloadSchema()))
}

func (a *app) workloadValidate() *cobra.Command {
	return &cobra.Command{
		Use:               "validate RECORD",
		Short:             "Check a record, with no cluster",
		Example:           "  ruche workload validate workload.yaml",
		ValidArgsFunction: completeFiles,
		RunE: func(cmd *cobra.Command, args []string) error {
			r, err := a.readRecord(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			return a.print(map[string]any{"swarm": r.Swarm, "agents": len(r.Agents), "digest": r.Digest()}, func() {
				a.out.Line("%s is a valid record of swarm %s, with %s.", sourceName(args[0]), r.Swarm, plural(len(r.Agents), "agent", "agents"))
			})
		},
	}
}

func (a *app) workloadSchema() *cobra.Command {
	return &cobra.Command{
		Use:     "schema",
		Short:   "Print the record's JSON Schema",
		Example: "  ruche workload schema > workload.schema.json",
		RunE: func(*cobra.Command, []string) error {
			a.out.Raw(schemas.Workload())
			return nil
		},
	}
}

func (a *app) workloadExport() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "export [FILE]",
		Short: "Write a record of the swarm as it is",
		Long: `Write a record of the swarm as it is: the one last applied, with the agents, groups and
grants of now, and the requests that it filed and that still wait. It is YAML, or JSON with
--json or a FILE that ends in .json. It holds no token, lease, message, key or comment.`,
		Example:           "  ruche workload export --swarm shop\n  ruche workload export shop.yaml --swarm shop",
		ValidArgsFunction: completeFiles,
	}
	force := cmd.Flags().Bool("force", false, "replace FILE if it exists")
	cmd.RunE = a.connected(operatorOnly, func(ctx context.Context, c *client.Client, args []string) error {
		r, err := keptRecord(ctx, c, cmp.Or(wire.Fold(a.swarm), wire.DefaultSwarm))
		if err != nil {
			return err
		}
		// An agent sees only some requests. Those come first, so that one approved meanwhile is not missed.
		if _, err := c.ListSwarms(ctx, &api.ListSwarmsRequest{Limit: 1}); err != nil {
			return err
		}
		pending, err := pages.All(ctx, c.ListAuthorityRequests, &api.ListAuthorityRequestsRequest{Limit: 1000})
		if err != nil {
			return err
		}
		agents, err := pages.All(ctx, c.ListAgents, &api.ListAgentsRequest{Limit: 1000})
		if err != nil {
			return err
		}
		if unapproved := r.UpdateFrom(agents.Agents, pending.Requests); unapproved > 0 {
			a.note("warning: the record states %s that no operator has approved yet", plural(unapproved, "grant", "grants"))
		}
		return a.writeRecord(r, append(args, stdinPath)[0], "", *force)
	})
	return cmd
}

func keptRecord(ctx context.Context, c *client.Client, swarm string) (*workload.Record, error) {
	kept, err := c.GetWorkload(ctx, &api.GetWorkloadRequest{})
	if err != nil {
		return nil, err
	}
	return workload.FromCluster(swarm, kept.Record)
}

// writeRecord writes nothing that validate would refuse. Only YAML gets the comment.
func (a *app) writeRecord(r *workload.Record, path, comment string, force bool) error {
	text, err := r.YAML()
	if text = comment + text; strings.EqualFold(filepath.Ext(path), ".json") || path == stdinPath && a.json {
		var document strings.Builder
		output.To(&document).JSON(r)
		text = document.String()
	}
	if _, invalid := workload.Parse(text); cmp.Or(err, invalid) != nil {
		return refuse.Invalid("the record would not be valid, so it was not written: %v", cmp.Or(err, invalid))
	}
	if path == stdinPath {
		if err := a.refuseTyped("without a FILE", "force"); err != nil {
			return err
		}
		a.out.Raw(text)
		return nil
	}
	if _, err := os.Lstat(path); !force && !errors.Is(err, fs.ErrNotExist) {
		return refuse.With(api.ReasonAlreadyExists, "%s exists; name another file, or replace it with --force", path)
	}
	f, err := edit.Open(path, 0o644)
	if err != nil {
		return err
	}
	f.Text = text
	if err := f.Save(); err != nil {
		return err
	}
	return a.print(map[string]any{"file": path, "swarm": r.Swarm, "digest": r.Digest()}, func() {
		a.out.Line("Wrote %s: swarm %s, with %s.", path, r.Swarm, plural(len(r.Agents), "agent", "agents"))
	})
}
