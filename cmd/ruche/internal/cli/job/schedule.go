package job

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/cmdline"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
	"github.com/ruchehq/ruche/cmd/ruche/internal/pages"
	"github.com/ruchehq/ruche/internal/wire"
)

func scheduleCmd(s *session.Session) *cobra.Command {
	return cmdline.Family("schedule", "Send a message or a task at set times", scheduleSetCmd(s), scheduleListCmd(s),
		schedulePauseCmd(s, "pause", "Send nothing until it is resumed", true),
		schedulePauseCmd(s, "resume", "Go on from the next occurrence", false), scheduleRemoveCmd(s))
}

const scheduleHelp = `Create a schedule, or replace it. Each occurrence is sent once, whichever node coordinates,
as a job named after the schedule and the time in UTC. Occurrences that fall in an outage are
made up with one run. One is skipped while the last has not settled, unless you allow that.
A schedule that is paused stays paused.

--cron has five fields, from the minute to the day of the week; or six, with the second
first; or is a word such as @daily. A fixed time of day runs once when the clocks go back,
and at the change if the clocks skip it.`

func scheduleSetCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "set NAME TO... --cron EXPRESSION",
		Short: "Create a schedule, or replace it",
		Long:  scheduleHelp,
		Example: `  ruche schedule set digest queue:reports --cron "0 9 * * MON-FRI" --time-zone Europe/Paris --body "Write the digest"
  ruche schedule set sweep bob --cron @hourly --work --file sweep.md --allow-overlap`,
	}
	send := &api.SendRequest{}
	req := &api.SetScheduleRequest{Meta: cmdline.KeyFlag(cmd), Send: send}
	flags := cmd.Flags()
	flags.StringVar(&req.Cron, "cron", "", "when to send, as a cron `expression`")
	flags.StringVar(&req.TimeZone, "time-zone", "", "an IANA `name`, such as Europe/Paris (default UTC)")
	overlap := flags.Bool("allow-overlap", false, "send an occurrence even if the last has not settled")
	flags.BoolVar(&req.Paused, "paused", false, "leave it paused")
	flags.StringVar(&send.Job, "job", "", "begin the jobs' names with this `name`, in place of the schedule's")
	flags.BoolVar(&send.Work, "work", false, "make it a task, as a message to a queue always is")
	file := cmdline.ContentFlags(cmd, send)
	cmdline.TaskFlags(cmd, send)
	cmdline.Require(cmd, "cron")
	cmd.MarkFlagsOneRequired("body", "file", "subject")
	cmd.RunE = s.Connected(session.AnyCaller, func(ctx context.Context, c *client.Client, args []string) (err error) {
		req.Name, send.To = args[0], cmdline.NamesIn(strings.Join(args[1:], " "))
		if *overlap {
			req.Overlap = api.Overlap_OVERLAP_ALLOW
		}
		send.Body, err = s.ReadText(ctx, "the body", send.Body, *file)
		if err != nil {
			return err
		}
		if !flags.Changed("paused") {
			req.Paused, err = isPaused(ctx, c, req.Name)
		}
		if err != nil {
			return err
		}
		res, err := c.SetSchedule(ctx, req)
		return s.Reply(res, err, func() {
			next := "See its next time with: " + s.Suggest("schedule", "list")
			if res.Schedule.Paused {
				next = "It is paused. To go on: " + s.Suggest("schedule", "resume", res.Schedule.Name)
			}
			s.Out.Line("Schedule %s is set to %s. %s", res.Schedule.Name, timingOf(res.Schedule), next)
		})
	})
	return cmd
}

func isPaused(ctx context.Context, c *client.Client, name string) (bool, error) {
	res, err := pages.All(ctx, c.ListSchedules, &api.ListSchedulesRequest{Limit: 1000})
	return slices.ContainsFunc(res.GetSchedules(), func(each *api.Schedule) bool { return each.Name == wire.Fold(name) && each.Paused }), err
}

// nextTimeOf gives the time in the schedule's own zone, so that it can be compared with the cron expression.
func nextTimeOf(schedule *api.Schedule) string {
	if schedule.Paused {
		return "paused"
	}
	if schedule.NextTime == nil {
		return ""
	}
	zone, err := time.LoadLocation(schedule.TimeZone)
	if err != nil {
		zone = time.UTC
	}
	return schedule.NextTime.AsTime().In(zone).Format(time.DateTime + " MST")
}

func timingOf(schedule *api.Schedule) string {
	return fmt.Sprintf("%s (%s)", schedule.Cron, cmp.Or(schedule.TimeZone, "UTC"))
}

func scheduleListCmd(s *session.Session) *cobra.Command {
	return &cobra.Command{
		Use:     "list",
		Short:   "List the schedules, with their next times",
		Long:    "List the schedules that you own or whose recipients you review. Each time is in its schedule's time zone.",
		Example: "  ruche schedule list",
		RunE: s.Connected(session.AnyCaller, func(ctx context.Context, c *client.Client, _ []string) error {
			res, err := pages.All(ctx, c.ListSchedules, &api.ListSchedulesRequest{})
			return s.Reply(res, err, func() { showSchedules(s.Out, res.Schedules) })
		}),
	}
}

func showSchedules(out *output.Printer, schedules []*api.Schedule) {
	table := output.Table{{"SCHEDULE", "WHEN", "TO", "NEXT", "SENT", "SKIPPED", "LAST JOB"}}
	for _, each := range schedules {
		to := output.Brief(output.Commas(each.Send.GetTo()))
		table.Add(each.Name, timingOf(each), to, nextTimeOf(each), each.Sent, each.Skipped, each.LastJob)
	}
	out.List(table, "No schedules.")
	for _, each := range schedules {
		if each.Problem != "" {
			out.Line("The latest occurrence of %s was not sent: %s", each.Name, each.Problem)
		}
	}
}

func schedulePauseCmd(s *session.Session, verb, short string, paused bool) *cobra.Command {
	cmd := &cobra.Command{Use: verb + " NAME", Short: short, Example: "  ruche schedule " + verb + " digest"}
	meta := cmdline.KeyFlag(cmd)
	cmd.RunE = s.Connected(session.AnyCaller, func(ctx context.Context, c *client.Client, args []string) error {
		res, err := c.PauseSchedule(ctx, &api.PauseScheduleRequest{Meta: meta, Name: args[0], Paused: paused})
		return s.Reply(res, err, func() { s.Out.Line("Schedule %s is %sd.", res.Schedule.Name, verb) })
	})
	return cmd
}

func scheduleRemoveCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "remove NAME",
		Short:   "Remove a schedule, and leave the jobs that it has sent",
		Example: "  ruche schedule remove digest",
	}
	meta := cmdline.KeyFlag(cmd)
	cmd.RunE = s.Connected(session.AnyCaller, func(ctx context.Context, c *client.Client, args []string) error {
		res, err := c.RemoveSchedule(ctx, &api.RemoveScheduleRequest{Meta: meta, Name: args[0]})
		return s.Reply(res, err, func() { s.Out.Line("Removed schedule %s.", args[0]) })
	})
	return cmd
}
