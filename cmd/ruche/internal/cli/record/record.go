// Package record has the verbs that work from a file: workload records, the readiness check, UAI packets,
// continuity exports and the outbox. Parsing is left to the packages in cmd/ruche/internal/format and offline.
package record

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
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/cmdline"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/stdio"
	"github.com/ruchehq/ruche/cmd/ruche/internal/edit"
	"github.com/ruchehq/ruche/cmd/ruche/internal/exit"
	"github.com/ruchehq/ruche/cmd/ruche/internal/format/document"
	"github.com/ruchehq/ruche/cmd/ruche/internal/format/workload"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
	"github.com/ruchehq/ruche/cmd/ruche/internal/pages"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/wire"
)

// Commands returns the "Records" section of the help, in order.
func Commands(s *session.Session) []*cobra.Command {
	return []*cobra.Command{
		workloadCmd(s), checkCmd(s), uaiCmd(s), continuityCmd(s), syncCmd(s),
	}
}

func workloadCmd(s *session.Session) *cobra.Command {
	return cmdline.Family("workload", "Describe a swarm in a file, and set one up from it",
		cmdline.Standalone(workloadInitCmd(s), "swarm"),
		cmdline.Standalone(workloadValidateCmd(s), "swarm"), workloadPlanCmd(s), workloadApplyCmd(s),
		workloadExportCmd(s), cmdline.Standalone(workloadSchemaCmd(s.Out)))
}

func workloadValidateCmd(s *session.Session) *cobra.Command {
	return &cobra.Command{
		Use:     "validate RECORD",
		Short:   "Check a record, with no cluster",
		Example: "  ruche workload validate workload.yaml",
		RunE: func(cmd *cobra.Command, args []string) error {
			r, err := readRecord(cmd.Context(), s, args[0])
			if err != nil {
				return err
			}
			return s.Print(map[string]any{"swarm": r.Swarm, "agents": len(r.Agents), "digest": r.Digest()}, func() {
				s.Out.Line("%s is a valid record of swarm %s, with %s.",
					stdio.SourceName(args[0]), r.Swarm, output.Plural(len(r.Agents), "agent", "agents"))
			})
		},
	}
}

func workloadSchemaCmd(out *output.Printer) *cobra.Command {
	return &cobra.Command{
		Use:     "schema",
		Short:   "Print the record's JSON Schema",
		Example: "  ruche workload schema > workload.schema.json",
		RunE: func(*cobra.Command, []string) error {
			out.Raw(schemas.Workload())
			return nil
		},
	}
}

func workloadExportCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "export [FILE]",
		Short: "Write a record of the swarm as it is",
		Long: `Write a record of the swarm as it is: the one last applied, with the agents, groups, grants,
throttles, queue settings and operator's schedules of now,
and the requests that it filed and that still wait. It is YAML, or JSON with
--json or a FILE that ends in .json. It holds no token, lease, message, key or comment.`,
		Example: "  ruche workload export --swarm shop\n  ruche workload export shop.yaml --swarm shop",
	}
	force := cmd.Flags().Bool("force", false, "replace FILE if it exists")
	cmd.RunE = s.Connected(session.OperatorOnly, func(ctx context.Context, c *client.Client, args []string) error {
		r, err := appliedRecord(ctx, c, cmp.Or(wire.Fold(s.Swarm), wire.DefaultSwarm))
		if err != nil {
			return err
		}
		// ListSwarms proves that the caller is the operator, since an agent sees only some requests. Requests
		// are listed before agents, so that one approved in between is not missed.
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
			s.Note("warning: the record states %s that no operator has approved yet", output.Plural(unapproved, "grant", "grants"))
		}
		if err := exportFlow(ctx, s, c, r); err != nil {
			return err
		}
		return writeRecord(s, r, cmdline.FirstOr(args, stdio.Dash), "", *force)
	})
	return cmd
}

// exportFlow brings a record's throttles, queue settings and schedules up to date, if the cluster has such things.
func exportFlow(ctx context.Context, s *session.Session, c *client.Client, r *workload.Record) error {
	if supported, err := c.Supports(ctx, api.FeatureFlowControl); !supported {
		return err
	}
	throttles, noThrottles := pages.All(ctx, c.ListThrottles, &api.ListThrottlesRequest{Limit: 1000})
	queues, noQueues := pages.All(ctx, c.ListQueues, &api.ListQueuesRequest{Limit: 1000})
	schedules, noSchedules := pages.All(ctx, c.ListSchedules, &api.ListSchedulesRequest{Limit: 1000})
	if err := cmp.Or(noThrottles, noQueues, noSchedules); err != nil {
		return err
	}
	if leftOut := r.UpdateFlow(throttles.Throttles, queues.Queues, schedules.Schedules); leftOut != nil {
		s.Note("warning: the record leaves out the schedules that agents own: %s", output.Commas(leftOut))
	}
	return nil
}

func appliedRecord(ctx context.Context, c *client.Client, swarm string) (*workload.Record, error) {
	kept, err := c.GetWorkload(ctx, &api.GetWorkloadRequest{})
	if err != nil {
		return nil, err
	}
	return workload.FromCluster(swarm, kept.Record)
}

// writeRecord writes nothing that validate would refuse. Only YAML gets the comment.
func writeRecord(s *session.Session, r *workload.Record, path, comment string, force bool) error {
	text, err := r.YAML()
	text = comment + text
	if strings.EqualFold(filepath.Ext(path), ".json") || path == stdio.Dash && s.JSON {
		var document strings.Builder
		output.To(&document).JSON(r)
		text = document.String()
	}
	if _, invalid := workload.Parse(text); cmp.Or(err, invalid) != nil {
		return refuse.Invalid("the record would not be valid, so it was not written: %v", cmp.Or(err, invalid))
	}
	if path == stdio.Dash {
		if err := s.RefuseTyped("without a FILE", "force"); err != nil {
			return err
		}
		s.Out.Raw(text)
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
	return s.Print(map[string]any{"file": path, "swarm": r.Swarm, "digest": r.Digest()}, func() {
		s.Out.Line("Wrote %s: swarm %s, with %s.", path, r.Swarm, output.Plural(len(r.Agents), "agent", "agents"))
	})
}

// readRecord reads a record and selects its swarm. A typed --swarm overrides the record's, and a variable does not.
func readRecord(ctx context.Context, s *session.Session, path string) (*workload.Record, error) {
	text, err := s.ReadDocument(ctx, path)
	if err != nil {
		return nil, err
	}
	record, err := workload.Parse(text)
	if err != nil {
		return nil, inFile(path, err)
	}
	if s.WasTyped("swarm") && s.Swarm != "" {
		if err := cmdline.CheckName(s.Swarm); err != nil {
			return nil, refuse.Invalid("--swarm: %v", err)
		}
		record.Swarm = wire.Fold(s.Swarm)
	}
	s.Swarm = record.Swarm
	s.IgnoreRepository()
	return record, nil
}

func inFile(path string, err error) error {
	if problems, _ := errors.AsType[document.Problems](err); len(problems) > 1 {
		return exit.WithDetails(refuse.Invalid("%s has %d problems:", stdio.SourceName(path), len(problems)), problems, document.Problem.String)
	}
	return refuse.Invalid("%s: %v", stdio.SourceName(path), err)
}
