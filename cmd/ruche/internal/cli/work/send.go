package work

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/cmdline"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/offline"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/stdio"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
	"github.com/ruchehq/ruche/internal/refuse"
)

func sendCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "send TO... --body TEXT",
		Short: "Send a message or a task",
		Long: `Send a message to agents, to the members of group:NAME, or to any one worker of queue:NAME.
Each recipient gets a delivery of its own; if any recipient is unknown, nothing is sent.

The body is UTF-8 text, from --body or --file. With neither, it is whatever is piped in.`,
		Example: `  ruche send bob --subject Hello --body "Are you there?" --as alice
  ruche send bob group:writers --work --file task.md --idempotency-key task-42 --as alice
  ruche send queue:builds --body "make test" --priority 10 --attempt-timeout 1h --after 3 --as alice
  git diff | ruche send bob --subject "Review this" --as alice`,
		ValidArgsFunction: s.CompleteAgents,
	}
	req := &api.SendRequest{Meta: cmdline.GuardFlags(cmd)}
	flags := cmd.Flags()
	flags.StringVar(&req.Subject, "subject", "", "a short `text` that lists show")
	flags.StringVar(&req.Body, "body", "", "the message's `text`")
	file := flags.String("file", "", "read the body from a `file`, or from standard input with -")
	flags.StringVar(&req.ContentType, "content-type", "", "the body's media `type`")
	flags.StringVar(&req.CorrelationId, "correlation-id", "", "`text` that ties a conversation's messages together")
	flags.BoolVar(&req.Work, "work", false, "make it a task, which each recipient takes and finishes")
	scheduleFlags(cmd, req)
	cmd.MarkFlagsMutuallyExclusive("body", "file")
	send := offline.Sendable(s, cmd, req)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		implicit := !flags.Changed("body") && *file == ""
		if implicit && !output.IsTerminal(s.Stdin) {
			*file = stdio.Dash
		}
		req.Body, err = s.ReadText(cmd.Context(), "the body", req.Body, *file)
		if err != nil {
			return err
		}
		if implicit && req.Body == "" && req.Subject == "" {
			return refuse.Invalid("there is nothing to send; give --body, --file or --subject")
		}
		req.To = cmdline.NamesIn(strings.Join(args, " "))
		return send(cmd, args)
	}
	return cmd
}

// scheduleFlags adds what says when a message is available, and how work is retried.
func scheduleFlags(cmd *cobra.Command, req *api.SendRequest) {
	flags := cmd.Flags()
	flags.StringVar(&req.Job, "job", "", "count it towards the job with this `name`")
	flags.StringVar(&req.Step, "step", "", "its `name` in the job; a step is sent once, however often you repeat it")
	cmdline.IDsFlag(cmd, &req.After, "after", "hold it until the message with this `id` has completed (repeatable)")
	flags.StringArrayVar(&req.AfterSteps, "after-step", nil, "hold it until the job's step with this `name` has completed (repeatable)")
	cmdline.DurationFlag(cmd, &req.Delay, "delay", "hold it for this `duration`")
	cmdline.DurationFlag(cmd, &req.ExpiresIn, "expires-in", "`duration` after which it expires, unless it is running or acknowledged")
	flags.Int32Var(&req.Priority, "priority", 0, "for work, a `number` from -1000 to 1000; higher is taken first")
	cmdline.CountFlag(cmd, &req.MaxAttempts, "max-attempts", "for work, the `number` of failed attempts after which it is dead (default 5)")
	cmdline.DurationFlag(cmd, &req.Backoff, "backoff", "for work, the `duration` before the first retry, which then doubles (default 1s)")
	cmdline.DurationFlag(cmd, &req.MaxBackoff, "max-backoff", "for work, the longest `duration` between attempts (default 5m)")
	cmdline.DurationFlag(cmd, &req.AttemptTimeout, "attempt-timeout", "for work, the `duration` after which an attempt is ended and retried")
}
