// Package job has the verbs that submit, follow, cancel and requeue whole jobs and queues, and that set their
// budgets, throttles and schedules. It takes no work.
package job

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/cmdline"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/settings"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/stdio"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/view"
	"github.com/ruchehq/ruche/cmd/ruche/internal/exit"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
	"github.com/ruchehq/ruche/cmd/ruche/internal/pages"
	"github.com/ruchehq/ruche/internal/refuse"
)

// Commands returns the "Jobs and queues" section of the help, in order.
func Commands(s *session.Session) []*cobra.Command {
	return []*cobra.Command{
		submitCmd(s), jobCmd(s), statusCmd(s), cancelCmd(s), requeueCmd(s), preemptCmd(s), purgeCmd(s),
		queueCmd(s), throttleCmd(s), scheduleCmd(s),
	}
}

// redrawEvery is how often the bar of a job that is waited for moves.
const redrawEvery = time.Second

func jobCmd(s *session.Session) *cobra.Command {
	return cmdline.Family("job", "Follow a job, read its results, pause it or give it a budget",
		jobListCmd(s), jobShowCmd(s), jobWaitCmd(s), jobResultsCmd(s), jobSetCmd(s), jobPauseCmd(s), jobResumeCmd(s), jobCloseCmd(s))
}

func senderFlag(cmd *cobra.Command, sender *string) {
	cmd.Flags().StringVar(sender, "sender", "", "the `agent` whose job it is, if several have one of this name")
}

// senderOf finds whose job is meant: the caller's own, or else the only one of that name that the caller may see.
func senderOf(ctx context.Context, c *client.Client, job, given string) (string, error) {
	if given != "" {
		return given, nil
	}
	_, missing := c.GetJob(ctx, &api.GetJobRequest{Job: job})
	if api.ReasonOf(missing) != api.ReasonNotFound {
		return "", missing
	}
	listed, err := pages.All(ctx, c.ListJobs, &api.ListJobsRequest{Limit: 1000})
	if err != nil {
		return "", err
	}
	var senders []string
	for _, other := range listed.Jobs {
		if other.Name == job {
			senders = append(senders, other.Sender)
		}
	}
	switch len(senders) {
	case 0:
		return "", missing
	case 1:
		return senders[0], nil
	}
	return "", refuse.Invalid("%s each have a job %s; choose one with --sender", output.Commas(senders), refuse.Quote(job))
}

// jobVerbCmd is a verb about the job that its first argument names.
func jobVerbCmd(s *session.Session, cmd *cobra.Command, run func(context.Context, *client.Client, *api.GetJobRequest) error) *cobra.Command {
	req := &api.GetJobRequest{}
	senderFlag(cmd, &req.Sender)
	cmd.RunE = s.Connected(session.AnyCaller, func(ctx context.Context, c *client.Client, args []string) (err error) {
		req.Job = args[0]
		req.Sender, err = senderOf(ctx, c, req.Job, req.Sender)
		if err != nil {
			return err
		}
		return run(ctx, c, req)
	})
	return cmd
}

func jobListCmd(s *session.Session) *cobra.Command {
	return &cobra.Command{
		Use:     "list",
		Short:   "List the jobs that you sent or review",
		Example: "  ruche job list",
		RunE: s.Connected(session.AnyCaller, func(ctx context.Context, c *client.Client, _ []string) error {
			res, err := pages.All(ctx, c.ListJobs, &api.ListJobsRequest{})
			return s.Reply(res, err, func() { s.Out.List(jobTable(res.Jobs), "No jobs.") })
		}),
	}
}

func jobTable(jobs []*api.Job) output.Table {
	table := output.Table{{"JOB", "SENDER", "OUTCOME", "TASKS"}}
	for _, job := range jobs {
		table.Add(job.Name, job.Sender, outcomeOf(job), taskList(job))
	}
	return table
}

func outcomeOf(job *api.Job) string {
	if job.Paused {
		return output.Enum(job.Outcome) + " (paused)"
	}
	if job.Open {
		return output.Enum(job.Outcome) + " (open)"
	}
	return output.Enum(job.Outcome)
}

func taskList(job *api.Job) string {
	tasks := countList(job.Counts)
	if job.Purged > 0 {
		tasks += "; " + output.Plural(int(job.Purged), "result", "results") + " purged"
	}
	return tasks
}

// countList names the states that have any deliveries.
func countList(c *api.Counts) string {
	return stateCounts(countRows(c))
}

func countRows(c *api.Counts) output.Table {
	if c == nil {
		return nil
	}
	return output.Table{
		{"blocked", c.Blocked}, {"delayed", c.Delayed}, {"ready", c.Ready}, {"accepted", c.Accepted}, {"suspended", c.Suspended},
		{"completed", c.Completed}, {"failed", c.Failed}, {"dead", c.Dead},
		{"cancelled", c.Cancelled}, {"declined", c.Declined}, {"expired", c.Expired},
	}.NonZero()
}

// stateCounts puts rows of a state and its count in words.
func stateCounts(rows output.Table) string {
	return view.List(rows, func(row []any) string { return fmt.Sprint(row[1], " ", row[0]) })
}

// suggestForJob returns a command for the user to run on the same job.
func suggestForJob(cfg *settings.Settings, words ...any) string {
	if cfg.WasTyped("sender") {
		words = append(words, "--sender", cfg.Typed["sender"])
	}
	return cfg.Suggest(words...)
}

func whyOpen(cfg *settings.Settings, job *api.Job) string {
	return fmt.Sprintf("Job %s is open, so it cannot settle: a submit is under way, or was cut short. "+
		"Run that again or, to do without the rest: %s", job.Name, suggestForJob(cfg, "job", "close", job.Name))
}

func jobWaitCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "wait JOB",
		Short: "Wait until nothing more of a job can run",
		Long: `Wait until a job has settled: all of it has been submitted, and each task has ended or
waits for one that is dead. Unless its outcome is completed, the exit code is 10. For a job
that has been dropped, it is 3. Standard error says if a pause or a cool-down holds the job up.`,
		Example: "  ruche job wait nightly --as alice",
	}
	return jobVerbCmd(s, cmd, func(ctx context.Context, c *client.Client, req *api.GetJobRequest) error {
		res, err := awaitJob(ctx, s, c, req)
		if err != nil {
			return err
		}
		err = s.Print(res, func() {
			s.Out.Line("Job %s has settled: %s.", req.Job, taskList(res.Job))
			s.Out.Line("Outcome: %s.", outcomeOf(res.Job))
			if usage := usageAgainstBudget(res.Job); usage != "" {
				s.Out.Line("Usage: %s.", usage)
			}
		})
		return cmp.Or(err, outcomeError(s.Settings, res.Job, "see why with: "+suggestForJob(s.Settings, "job", "results", req.Job)+"; then "))
	})
}

// outcomeError returns the failure that a settled job's outcome calls for. Its hint begins with first.
func outcomeError(cfg *settings.Settings, job *api.Job, first string) error {
	if job.Outcome == api.JobOutcome_JOB_OUTCOME_COMPLETED {
		return nil
	}
	n := job.Counts
	if n.Completed == n.Total {
		return exit.WithHint(refuse.With(exit.ReasonJobIncomplete, "the job was cancelled before all of it had been sent"), "submit it again")
	}
	incomplete := refuse.With(exit.ReasonJobIncomplete, "%d of %d tasks did not complete, so the job's outcome is %s",
		n.Total-n.Completed, n.Total, outcomeOf(job))
	requeue := []any{"requeue", "--job", job.Name}
	if n.Dead+n.Failed == 0 {
		requeue = append(requeue, "--state", "cancelled,declined,expired")
	}
	return exit.WithHint(incomplete, "%srun them again with: %s", first, suggestForJob(cfg, requeue...))
}

func awaitJob(ctx context.Context, s *session.Session, c *client.Client, req *api.GetJobRequest) (*api.GetJobResponse, error) {
	bar := s.Bar()
	defer bar.Clear()
	notes := holdNotes{s: s, c: c, sender: req.Sender}
	for ; ; req.Wait = durationpb.New(redrawEvery) {
		res, err := c.GetJob(ctx, req)
		if err != nil || res.Job.Settled {
			return res, err
		}
		notes.update(ctx, res.Job, bar)
		n := res.Job.Counts
		bar.Draw(int(n.Total-n.Blocked-n.Delayed-n.Ready-n.Accepted-n.Suspended), int(n.Total), countList(n))
	}
}

// noteJob prints a job's status to standard error, so that standard output has only the results.
func noteJob(std *stdio.Streams, job *api.Job, forPeople string) {
	if std.JSON {
		std.Notes.JSONLine(&api.GetJobResponse{Job: job})
	} else {
		std.Notes.Line("%s", forPeople)
	}
}

func jobCloseCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "close JOB",
		Short: "Let a job whose submit was cut short settle",
		Long: `A job is open until all of it has been submitted. If its planner has died and will not be
run again, this lets it settle. Its outcome then goes by the tasks that it has. To give it
up altogether, run "ruche cancel --job", which closes it too.`,
		Example: "  ruche job close nightly --as alice",
	}
	return jobVerbCmd(s, cmd, func(ctx context.Context, c *client.Client, req *api.GetJobRequest) error {
		res, err := c.CloseJob(ctx, &api.CloseJobRequest{Job: req.Job, Sender: req.Sender})
		return s.Reply(res, err, func() {
			s.Out.Line("Job %s is closed, with %s. Outcome: %s.", req.Job, taskList(res.Job), outcomeOf(res.Job))
		})
	})
}

func jobResultsCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "results JOB",
		Short: "Print a job's results, in the order in which they came",
		Long: `Print each task that has ended, on one line or as one JSON object with its whole result.
Each has a revision; to resume, give the last that you handled to --after-revision.

Standard error gets the job's outcome. With --follow, the exit code is that of "ruche job wait".`,
		Example: `  ruche job results nightly --as alice
  ruche job results nightly --follow --after-revision 1250 --json --as alice`,
	}
	after := cmd.Flags().Uint64("after-revision", 0, "start after this `revision`")
	follow := cmd.Flags().Bool("follow", false, "go on until the job has settled")
	return jobVerbCmd(s, cmd, func(ctx context.Context, c *client.Client, job *api.GetJobRequest) error {
		req := &api.ListResultsRequest{Job: job.Job, Sender: job.Sender, AfterRevision: *after, Limit: 1000}
		last, err := showResults(ctx, s, c, req, *follow)
		if err != nil {
			return err
		}
		summary := fmt.Sprintf("Job %s has %s. Outcome: %s.", last.Name, taskList(last), outcomeOf(last))
		noteJob(s.Streams, last, summary)
		if !*follow {
			return nil
		}
		return outcomeError(s.Settings, last, "")
	})
}

// showResults returns the job as it was at the last page.
func showResults(ctx context.Context, s *session.Session, c *client.Client, req *api.ListResultsRequest, follow bool) (*api.Job, error) {
	notes := holdNotes{s: s, c: c, sender: req.Sender}
	for {
		page, err := c.ListResults(ctx, req)
		if err != nil {
			return nil, err
		}
		for _, result := range page.Results {
			showResult(s.Streams, result)
		}
		if page.Done || !follow && len(page.Results) == 0 || s.Out.Err() != nil {
			return page.Job, s.Out.Err()
		}
		req.AfterRevision = page.Revision
		if follow {
			notes.update(ctx, page.Job, s.Bar())
			req.Wait = durationpb.New(lookEvery)
		}
	}
}

func showResult(std *stdio.Streams, result *api.Result) {
	if d := result.Delivery; std.JSON {
		std.Out.JSONLine(result)
	} else {
		name := cmp.Or(d.Step, d.Subject, "-")
		std.Out.Line("%d  %s  %s  message=%d  %s",
			result.Revision, output.Brief(name), output.Enum(d.State), d.MessageId, view.Brief(d.Result, d.ResultAttachments))
	}
}
