package work

import (
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/attach"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/cmdline"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/offline"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/stdio"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/wire"
)

func sendCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "send TO... --body TEXT",
		Short: "Send a message or a task",
		Long: `Send a message to agents, to the members of group:NAME, or to any one worker of queue:NAME.
Each recipient gets a delivery of its own; if any recipient is unknown, nothing is sent.

The body is UTF-8 text, from --body or --file. With neither, it is whatever is piped in.
Anything larger than a body, or that is not text, goes with --attach.`,
		Example: `  ruche send bob --subject Hello --body "Are you there?" --as alice
  ruche send bob group:writers --work --file task.md --idempotency-key task-42 --as alice
  ruche send queue:builds --body "make test" --priority 10 --attempt-timeout 1h --after 3 --as alice
  ruche send editor --work --body "Publish this?" --after 3 --with-inputs --as alice
  ruche send queue:research --body "Bees" --fairness-key acme --cost 1200 --header tenant=acme --as alice
  ruche send bob --body "The figures" --attach figures.xlsx --attach chart.png --as alice
  git diff | ruche send bob --subject "Review this" --as alice`,
		ValidArgsFunction: s.CompleteAgents,
	}
	req := &api.SendRequest{Meta: cmdline.GuardFlags(cmd)}
	flags := cmd.Flags()
	file := cmdline.ContentFlags(cmd, req)
	flags.StringVar(&req.CorrelationId, "correlation-id", "", "`text` that ties a conversation's messages together")
	flags.BoolVar(&req.Work, "work", false, "make it a task, which each recipient takes and finishes")
	jobFlags(cmd, req)
	cmdline.TaskFlags(cmd, req)
	cmdline.RunTimeFlag(cmd, req)
	cmd.MarkFlagsMutuallyExclusive("delay", "run-time")
	files := attach.Flag(cmd)
	send := offline.Sendable(s, cmd, req, files)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if len(req.After)+len(req.AfterSteps) == 0 {
			if err := s.RefuseTyped("without --after or --after-step", "after-policy", "with-inputs"); err != nil {
				return err
			}
		}
		implicit := !flags.Changed("body") && *file == ""
		if implicit && !output.IsTerminal(s.Stdin) {
			*file = stdio.Dash
		}
		req.Body, err = s.ReadText(cmd.Context(), "the body", req.Body, *file)
		if err != nil {
			return err
		}
		if implicit && req.Body == "" && req.Subject == "" && len(files.Paths) == 0 {
			return refuse.Invalid("there is nothing to send; give --body, --file or --subject, or --attach a file")
		}
		req.To = cmdline.NamesIn(strings.Join(args, " "))
		return send(cmd, args)
	}
	return cmd
}

// jobFlags adds a message's place in a job, and its prerequisites.
func jobFlags(cmd *cobra.Command, req *api.SendRequest) {
	flags := cmd.Flags()
	flags.StringVar(&req.Job, "job", "", "count it towards the job with this `name`")
	flags.StringVar(&req.Step, "step", "", "its `name` in the job; a step is sent once, however often you repeat it")
	cmdline.IDsFlag(cmd, &req.After, "after", "hold it until the message with this `id` has completed (repeatable)")
	flags.StringArrayVar(&req.AfterSteps, "after-step", nil, "hold it until the job's step with this `name` has completed (repeatable)")
	flags.Func("after-policy", "with the `policy` ended, it runs whatever became of those (default completed)", func(text string) error {
		switch wire.Fold(text) {
		case "ended":
			req.AfterPolicy = api.AfterPolicy_AFTER_POLICY_ENDED
		case "completed":
			req.AfterPolicy = api.AfterPolicy_AFTER_POLICY_UNSPECIFIED
		default:
			return errors.New("the policies are completed and ended")
		}
		return nil
	})
	flags.BoolVar(&req.WithInputs, "with-inputs", false, "give the recipient the states and results of those")
	flags.Var((*cmdline.IDValue)(&req.ParentFence), "parent-fence", "make it a child of the task that you hold under this fence")
}
