package job

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/activity"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/settings"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/tasklist"
	"github.com/ruchehq/ruche/cmd/ruche/internal/format/duration"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
	"github.com/ruchehq/ruche/cmd/ruche/internal/pages"
)

func statusCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show the queues, the unfinished jobs, and who is working",
		Long: `Show the queues and their throttles, the jobs that are not yet complete, and every live lease.
A lease shows that its process is alive; only taking, reporting on or finishing work is progress.

For the nodes, see "ruche admin status".`,
		Example: "  ruche status\n  ruche status --stalled 1h",
	}
	stalled := cmd.Flags().Duration("stalled", time.Minute, "point out work that has made no progress for this long")
	cmd.RunE = s.Connected(session.AnyCaller, func(ctx context.Context, c *client.Client, _ []string) error {
		queues, err := pages.All(ctx, c.ListQueues, &api.ListQueuesRequest{})
		if err != nil {
			return err
		}
		jobs, err := pages.All(ctx, c.ListJobs, &api.ListJobsRequest{})
		if err != nil {
			return err
		}
		leases, err := pages.All(ctx, c.ListLeases, &api.ListLeasesRequest{})
		if err != nil {
			return err
		}
		throttles, err := tasklist.Throttles(ctx, c)
		if err != nil {
			return err
		}
		unfinished := slices.DeleteFunc(jobs.Jobs, func(job *api.Job) bool { return job.Settled && job.Counts.Dead == 0 })
		reply := map[string]any{
			"queues": output.Items(queues.Queues), "throttles": output.Items(throttles),
			"jobs": output.Items(unfinished), "leases": output.Items(leases.Leases),
		}
		return s.Print(reply, func() {
			s.ShowLosses(leases.Header)
			s.Out.List(queueTable(queues.Queues), "No queues.")
			if len(throttles) > 0 {
				s.Out.BlankLine()
				s.Out.Table(throttleTable(throttles))
			}
			for _, each := range stoppagesOf(s.Settings, queues.Queues, throttles) {
				s.Out.Line("%s", each.advice)
			}
			s.Out.BlankLine()
			s.Out.List(jobTable(unfinished), "No unfinished jobs.")
			showPausedJobs(s, unfinished)
			s.Out.BlankLine()
			s.Out.List(leaseTable(leases.Leases, *stalled), "No live leases.")
		})
	})
	return cmd
}

func showPausedJobs(s *session.Session, jobs []*api.Job) {
	for _, job := range jobs {
		withSender := func(cfg *settings.Settings, words ...any) string {
			return cfg.Suggest(append(words, "--sender", job.Sender)...)
		}
		if job.Paused {
			s.Out.Line("%s", whyPaused(s.Settings, job, withSender))
		}
	}
}

func queueTable(queues []*api.Queue) output.Table {
	table := output.Table{{"QUEUE", "WORKERS", "TASKS"}}
	for _, q := range queues {
		tasks := countList(q.Counts)
		if q.Paused {
			tasks = strings.TrimPrefix(tasks+"; paused", "; ")
		}
		if isUnserved(q) {
			tasks += "; no live worker serves it"
		}
		table.Add(q.Name, q.Workers, tasks)
	}
	return table
}

func isUnserved(q *api.Queue) bool {
	return q.Workers == 0 && q.Counts.Blocked+q.Counts.Delayed+q.Counts.Ready > 0
}

func leaseTable(leases []*api.Lease, stalled time.Duration) output.Table {
	table := output.Table{{"LEASE", "AGENT", "INSTANCE", "QUEUES", "WORK", "CLAIMS", "STATE"}}
	for _, lease := range leases {
		table.Add(lease.Id, lease.Agent, output.Brief(lease.Instance), output.Brief(output.Commas(lease.Queues)), lease.Work, lease.Claims,
			activity.Of(lease, stalled, "alive", timeAndAge))
	}
	return table
}

func timeAndAge(t *timestamppb.Timestamp) string {
	return output.Time(t) + " (" + duration.Rough(time.Since(t.AsTime())) + ")"
}
