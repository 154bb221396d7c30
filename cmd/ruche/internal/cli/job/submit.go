package job

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/cmdline"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/settings"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/stdio"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/tasklist"
	"github.com/ruchehq/ruche/cmd/ruche/internal/exit"
	"github.com/ruchehq/ruche/cmd/ruche/internal/format/jobfile"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
	"github.com/ruchehq/ruche/cmd/ruche/internal/pages"
	"github.com/ruchehq/ruche/internal/refuse"
)

const (
	jobFileBytes = 1 << 30
	// adviceTimeout bounds a call that only improves a hint.
	adviceTimeout = 5 * time.Second
)

const submitHelp = `Send a job's tasks from FILE, or from standard input with -. Each line is a JSON object:

  {"step": "test", "queue": "builds", "body": "make test", "afterSteps": ["compile"]}

  step         its name in the job; if absent, one is derived from the line's content
  queue, to    a queue's name, or a list of agents, group:NAME and queue:NAME
  body         text, or any other JSON, which the worker gets as it is written
  afterSteps   steps that must complete first, from this file or an earlier one
  afterPolicy  "ended" runs it whatever became of those steps; the default is "completed"
  withInputs   true gives it the states and results of those steps
  runTime      when it may start, within a year, such as "2030-01-31T09:00:00Z"
  headers      an object of strings, which its children inherit
  subject, contentType, priority, maxAttempts, fairnessKey, cost
  delay, expiresIn, backoff, maxBackoff, attemptTimeout    durations, such as "90s"

--fairness-key, --cost, --header and --run-time apply to the tasks that do not have their own.

Every line is checked before any is sent. Running it again is safe: a step that the job
already has is not sent twice, and one whose content has changed is refused. The job is
named after the file unless you give --job, so to run the same tasks afresh, give a new name.

The job is open until its last task is sent, so it cannot settle halfway. A submit that is
refused or killed leaves it open, until you run it again or run "ruche job close".`

func submitCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "submit FILE",
		Short: "Send a job's tasks from JSON Lines; safe to run again",
		Long:  submitHelp,
		Example: `  ruche submit nightly.jsonl --as alice
  ruche submit study.jsonl --budget tokens=2000000 --fairness-key acme --as alice
  ./plan.sh | ruche submit - --job "nightly-$(date +%F)" --queue builds --as alice`,
	}
	sub := &submission{defaults: &api.SendRequest{}, limits: &api.SetJobRequest{}}
	cmd.Flags().StringVar(&sub.job, "job", "", "the job's `name` (default the file's, without its extension)")
	queue := cmd.Flags().String("queue", "", "`name` of the queue for tasks that name no recipient")
	cmdline.FlowFlags(cmd, sub.defaults)
	cmdline.RunTimeFlag(cmd, sub.defaults)
	limitFlags(cmd, sub.limits)
	cmd.RunE = s.Connected(session.AnyCaller, func(ctx context.Context, c *client.Client, args []string) (err error) {
		sub.source = stdio.SourceName(args[0])
		if sub.job == "" {
			sub.job, err = jobNameOf(s.Settings, args[0])
			if err != nil {
				return err
			}
		}
		text, err := s.ReadUpTo(ctx, args[0], jobFileBytes)
		if err != nil {
			return err
		}
		if len(text) > jobFileBytes {
			return refuse.With(api.ReasonTooLarge, "%s is over 1 GiB; split it, and give each part the same --job", sub.source)
		}
		text, err = stdio.DecodeFile(args[0], text)
		if err != nil {
			return err
		}
		if err := sub.read(ctx, c, text, *queue); err != nil {
			return err
		}
		if err := sub.send(ctx, c, s.Bar()); err != nil {
			return exit.WithHint(err, "new tasks known to be sent: %d; running it again sends none twice%s",
				len(sub.ids)-sub.existing, ifLeftOpen(ctx, s.Settings, c, sub.job))
		}
		return s.Print(sub.report(), func() {
			s.Out.Line("Job %s: sent %s; %d had been sent before.",
				sub.job, output.Plural(len(sub.tasks)-sub.existing, "task", "tasks"), sub.existing)
			if sub.existing == len(sub.tasks) {
				s.Out.Line("Those that have ended do not run again; to run them afresh, give a new --job.")
			}
			if idle := sub.unserved(ctx, c); idle != nil {
				s.Out.Line("No live worker serves %s yet.", output.Brief(output.Commas(idle)))
			}
			if res, _ := c.GetJob(ctx, &api.GetJobRequest{Job: sub.job}); res.GetJob().GetOpen() {
				s.Out.Line("Another submit, with a different first step, keeps the job open. If that will not be run again: %s",
					s.Suggest("job", "close", sub.job))
			}
			s.Out.Line("Wait for it with: %s", s.Suggest("job", "wait", sub.job))
		})
	})
	return cmd
}

// ifLeftOpen returns the words to add to the hint of a submit that failed. It is only advice, so it does not wait long.
func ifLeftOpen(ctx context.Context, cfg *settings.Settings, c *client.Client, job string) string {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), adviceTimeout)
	defer cancel()
	res, _ := c.GetJob(ctx, &api.GetJobRequest{Job: job})
	if !res.GetJob().GetOpen() {
		return ""
	}
	return ". Until then the job stays open and cannot settle; to do without the rest: " + cfg.Suggest("job", "close", job)
}

// jobNameOf refuses a pipe's name, which says nothing of the job and differs between runs.
func jobNameOf(cfg *settings.Settings, path string) (string, error) {
	base := filepath.Base(path)
	name := strings.TrimSuffix(base, filepath.Ext(base))
	if cfg.WasTyped("job") || name == "" || path == stdio.Dash || strings.HasPrefix(path, "/dev/") || strings.HasPrefix(path, "/proc/") {
		return "", refuse.Invalid("the job has no name; give it one with --job")
	}
	return name, nil
}

// submission is one job file that is being submitted.
type submission struct {
	job, source string
	cluster     jobfile.Cluster
	tasks       []jobfile.Task
	// defaults and limits hold what the flags say of each task, and of the job.
	defaults *api.SendRequest
	limits   *api.SetJobRequest
	// ids holds the message of each step that the cluster has answered for.
	ids      map[string]uint64
	existing int
}

func (s *submission) read(ctx context.Context, c *client.Client, text, queue string) (err error) {
	s.cluster, err = clusterFor(ctx, c, s.job)
	if err != nil {
		return err
	}
	if err := jobfile.CheckQueue(queue, s.cluster.Limits); queue != "" && err != nil {
		return refuse.Invalid("--queue: %v", err)
	}
	var problems []jobfile.Problem
	s.tasks, problems = jobfile.Read(text, queue, s.cluster)
	if problems == nil && proto.Size(s.defaults) > 0 {
		for _, task := range s.tasks {
			s.addDefaults(task.Send)
		}
		problems = jobfile.Check(s.tasks, s.cluster)
	}
	return tasklist.Refusal(s.source, problems)
}

// addDefaults gives a task what the flags say and its line does not.
func (s *submission) addDefaults(send *api.SendRequest) {
	send.FairnessKey, send.Cost = cmp.Or(send.FairnessKey, s.defaults.FairnessKey), cmp.Or(send.Cost, s.defaults.Cost)
	if send.Delay == nil {
		send.RunTime = cmp.Or(send.RunTime, s.defaults.RunTime)
	}
	if headers := maps.Clone(s.defaults.Headers); headers != nil {
		maps.Copy(headers, send.Headers)
		send.Headers = headers
	}
}

// setLimits comes before the first task, so that none runs without the budget.
func (s *submission) setLimits(ctx context.Context, c *client.Client) error {
	if proto.Size(s.limits) == 0 {
		return nil
	}
	s.limits.Job = s.job
	_, err := c.SetJob(ctx, s.limits)
	return err
}

// clusterFor fetches the limits, agents and existing steps that a job's tasks are checked against.
func clusterFor(ctx context.Context, c *client.Client, job string) (jobfile.Cluster, error) {
	cluster, err := tasklist.Cluster(ctx, c)
	if err != nil {
		return cluster, err
	}
	sent, err := pages.All(ctx, c.ListDeliveries, &api.ListDeliveriesRequest{Job: job, All: true, Limit: 1000})
	if err != nil && api.ReasonOf(err) != api.ReasonNotFound {
		return jobfile.Cluster{}, err
	}
	for _, d := range sent.GetDeliveries() {
		// A child's step is named within its parent, and not within the job.
		if d.ParentId == 0 {
			cluster.Steps[d.Step] = true
		}
	}
	return cluster, nil
}

func (s *submission) send(ctx context.Context, c *client.Client, bar *output.Bar) error {
	if err := s.setLimits(ctx, c); err != nil {
		return err
	}
	defer bar.Clear()
	steps := make([]*api.SendRequest, len(s.tasks))
	for i, task := range s.tasks {
		steps[i] = task.Send
	}
	replies, err := c.Resubmit(ctx, s.job, steps, s.cluster.Steps, func(sent int) { bar.Draw(sent, len(steps), s.job) })
	s.ids = map[string]uint64{}
	for i, reply := range replies {
		if reply != nil {
			s.ids[steps[i].Step] = reply.MessageId
		}
		if reply.GetExisting() {
			s.existing++
		}
	}
	if step, ok := errors.AsType[*client.StepError](err); ok {
		return fmt.Errorf("%s, line %d: %w", s.source, s.tasks[step.Index].Line, step.Err)
	}
	return err
}

// unserved lists the job's queues that have no worker, which may mean a misspelt name. It is only advice, so errors are ignored.
func (s *submission) unserved(ctx context.Context, c *client.Client) (names []string) {
	used := map[string]bool{}
	for _, task := range s.tasks {
		for _, to := range task.Send.To {
			used[strings.ToLower(to)] = true
		}
	}
	queues, _ := pages.All(ctx, c.ListQueues, &api.ListQueuesRequest{})
	for _, queue := range queues.GetQueues() {
		if used["queue:"+queue.Name] && isUnserved(queue) {
			names = append(names, "queue:"+queue.Name)
		}
	}
	return names
}

func (s *submission) report() any {
	tasks := make([]map[string]any, len(s.tasks))
	for i, task := range s.tasks {
		tasks[i] = map[string]any{"line": task.Line, "step": task.Send.Step, "messageId": fmt.Sprint(s.ids[task.Send.Step])}
	}
	return map[string]any{"job": s.job, "sent": len(s.tasks) - s.existing, "existing": s.existing, "tasks": tasks}
}
