package job

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/cmdline"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/view"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
)

// limitFlags adds a job's budget and its limits on depth and size.
func limitFlags(cmd *cobra.Command, req *api.SetJobRequest) {
	cmdline.AmountsFlag(cmd, &req.Budget, cmdline.Latest, "budget",
		"pause the job once its usage reaches `NAME=AMOUNT`; 0 removes that budget (repeatable)")
	cmdline.CountFlag(cmd, &req.MaxDepth, "max-depth", "the `number` of levels of children that it may have (default 8)")
	cmdline.CountFlag(cmd, &req.MaxTasks, "max-tasks", "the `number` of tasks that its tasks may spawn (default 100000)")
}

func jobSetCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "set JOB",
		Short: "Change a job's budget, or its limits on depth and size",
		Long: `Change the settings that you give, and keep the others. A job that reaches a budget is paused:
running tasks finish, and none starts. Raising the budget resumes it.

With --new, the job need not exist yet. It is then open until its first task is sent.`,
		Example: `  ruche job set study --budget tokens=2000000 --as alice
  ruche job set crawl --max-depth 20 --max-tasks 500000 --new --as alice`,
	}
	req := &api.SetJobRequest{}
	limitFlags(cmd, req)
	cmd.MarkFlagsOneRequired("budget", "max-depth", "max-tasks")
	return setJobVerb(s, cmd, req, cmd.Flags().Bool("new", false, "create the job if there is none of this name"))
}

func jobPauseCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "pause JOB",
		Short:   "Let no more of a job's tasks start",
		Long:    "Let no more of a job's tasks start, in any queue. Running tasks go on.",
		Example: "  ruche job pause study --as alice",
	}
	return setJobVerb(s, cmd, &api.SetJobRequest{Paused: new(true)}, new(false))
}

func jobResumeCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "resume JOB",
		Short:   "Let a paused job's tasks start again",
		Long:    `Undo "ruche job pause". A job that has reached its budget stays paused until "ruche job set" raises that.`,
		Example: "  ruche job resume study --as alice",
	}
	return setJobVerb(s, cmd, &api.SetJobRequest{Paused: new(false)}, new(false))
}

// setJobVerb refuses a job that does not exist unless mayCreate is set. Otherwise a misspelt name would leave the real
// job without its budget, and report success.
func setJobVerb(s *session.Session, cmd *cobra.Command, req *api.SetJobRequest, mayCreate *bool) *cobra.Command {
	req.Meta = cmdline.KeyFlag(cmd)
	senderFlag(cmd, &req.Sender)
	cmd.RunE = s.Connected(session.AnyCaller, func(ctx context.Context, c *client.Client, args []string) (err error) {
		req.Job = args[0]
		if !*mayCreate {
			req.Sender, err = senderOf(ctx, c, req.Job, req.Sender)
			if err == nil {
				_, err = c.GetJob(ctx, &api.GetJobRequest{Job: req.Job, Sender: req.Sender})
			}
		}
		if err != nil {
			return err
		}
		res, err := c.SetJob(ctx, req)
		return s.Reply(res, err, func() { showJob(s, res.Job) })
	})
	return cmd
}

// showJob prints a job's counts, its usage against its budget, and whatever keeps it from going on.
func showJob(s *session.Session, job *api.Job) {
	s.Out.Table(jobTable([]*api.Job{job}))
	if job.Open && job.Counts.GetTotal() == 0 {
		s.Out.Line("Job %s is open until its tasks are sent.", job.Name)
	} else if job.Open {
		s.Out.Line("%s", whyOpen(s.Settings, job))
	}
	if usage := usageAgainstBudget(job); usage != "" {
		s.Out.Line("Usage: %s.", usage)
	}
	if job.MaxDepth != 0 {
		s.Out.Line("It may have %s of children.", output.Plural(int(job.MaxDepth), "level", "levels"))
	}
	if job.MaxTasks != 0 {
		s.Out.Line("Its tasks have spawned %d of the %d that they may.", job.Spawned, job.MaxTasks)
	}
	if job.Paused {
		s.Out.Line("%s", whyPaused(s.Settings, job, suggestForJob))
	}
}

func usageAgainstBudget(job *api.Job) string {
	names := slices.Concat(slices.Collect(maps.Keys(job.Usage)), slices.Collect(maps.Keys(job.Budget)))
	slices.Sort(names)
	return view.List(slices.Compact(names), func(name string) string {
		if budget := job.Budget[name]; budget > 0 {
			return fmt.Sprintf("%s %d of %d", name, job.Usage[name], budget)
		}
		return fmt.Sprint(name, " ", job.Usage[name])
	})
}
