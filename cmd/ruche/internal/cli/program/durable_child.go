package program

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/attach"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/cmdline"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
	"github.com/ruchehq/ruche/cmd/ruche/internal/exit"
	"github.com/ruchehq/ruche/cmd/ruche/internal/format/jobfile"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
	"github.com/ruchehq/ruche/cmd/ruche/internal/pages"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/wire"
)

const (
	// childrenPerCommit and childBytesPerCommit keep a commit well within the cluster's limits on one request.
	childrenPerCommit   = 250
	childBytesPerCommit = wire.MaxRequestBytes / 2
	gatherBytes         = 1 << 30
	// subjectBytes keeps a question's subject short enough for a list.
	subjectBytes = 120
)

const failedChildHelp = `

If the child ends without completing, the exit code is 13, and standard error says why. Another
attempt would find the same, so if the program exits with 13 too, the task fails with no retry.
It is dead if the child is, and requeuing the job then runs both again.`

func callCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "call TO --body TEXT",
		Short: "In a task: spawn a child, and print its result",
		Long: `Send a task to an agent or to queue:NAME, as a child in this task's job, and print its result.
It is sent once, however often the program runs. With no --step it is known by its recipient
and body, so compute those in a step if they could vary.` + waitHelp + failedChildHelp,
		Example: `  ruche call queue:translate --body "$draft"
  ruche call queue:review --step review --file draft.md --max-attempts 2`,
	}
	send := &api.SendRequest{}
	cmd.Flags().StringVar(&send.Step, "step", "", "its `name` among this task's children")
	file := cmdline.ContentFlags(cmd, send)
	files := attach.Flag(cmd)
	cmdline.TaskFlags(cmd, send)
	cmd.MarkFlagsOneRequired("body", "file", "subject", "attach")
	return durableVerb(s, cmd, func(ctx context.Context, h *handler, args []string) (err error) {
		send.To = args
		send.Body, err = s.ReadText(ctx, "the body", send.Body, *file)
		if err != nil {
			return err
		}
		return h.call(ctx, send, files)
	})
}

func askCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "ask TO QUESTION",
		Short: "In a task: ask a person, and print the answer",
		Long: `Send a question as a task to a person's agent, or to queue:NAME for any one of several people.
They see what it is about in full, answer with "ruche take" and "ruche finish --result", or
refuse with "ruche decline". An answer holds only for the text and the files that they saw:
if a later run has others, they are asked again.` + waitHelp + failedChildHelp,
		Example: `  ruche ask editor "Publish this?" --about "$draft" --expires-in 2d
  ruche ask editor "Is this chart right?" --attach chart.png`,
	}
	send := &api.SendRequest{}
	about := cmd.Flags().String("about", "", "the `text` that they are to approve or judge")
	file := cmd.Flags().String("about-file", "", "read that text from a `file`, or from standard input with -")
	files := attach.Flag(cmd)
	cmdline.DurationFlag(cmd, &send.ExpiresIn, "expires-in", "the `duration` that they have to take the question up")
	cmd.MarkFlagsMutuallyExclusive("about", "about-file")
	return durableVerb(s, cmd, func(ctx context.Context, h *handler, args []string) error {
		subject, _, _ := strings.Cut(strings.TrimSpace(args[1]), "\n")
		if subject == "" {
			return refuse.Invalid("QUESTION is empty")
		}
		text, err := s.ReadText(ctx, "--about", *about, *file)
		if err != nil {
			return err
		}
		send.To, send.Body = args[:1], args[1]
		send.Subject = strings.TrimSpace(strings.ToValidUTF8(subject[:min(len(subject), subjectBytes)], ""))
		if text != "" {
			send.Body += "\n\n" + text
		}
		shown, err := files.Pin()
		if err != nil {
			return err
		}
		send.Step = wire.DerivedStep(args[0], send.Body, shown...)
		return h.call(ctx, send, files)
	})
}

func (h *handler) call(ctx context.Context, send *api.SendRequest, files *attach.Files) error {
	if err := jobfile.CheckChild(send); err != nil {
		return h.final(exit.AsInvalid(err))
	}
	if err := h.WithNames(kindChild, func(unique func(string) string) { send.Step = unique(childName(send)) }); err != nil {
		return err
	}
	earlier, err := h.children(ctx)
	if err != nil {
		return err
	}
	if isSent(earlier[send.Step]) {
		files.Paths = nil
	}
	var ended []*api.Input
	err = files.With(ctx, h.c, h.s.Bar(), func(attachments []*api.Attachment) (err error) {
		send.Attachments = attachments
		ended, err = h.await(ctx, []*api.SendRequest{send}, earlier, 1)
		return err
	})
	if err != nil {
		return err
	}
	answer := ended[0]
	if answer.State == api.DeliveryState_DELIVERY_STATE_COMPLETED {
		printed := h.s.Print(answer, func() { _, err = h.printResult(ctx, answer) })
		return cmp.Or(err, printed)
	}
	outcome := api.Outcome_OUTCOME_FAILED
	if answer.State == api.DeliveryState_DELIVERY_STATE_DEAD {
		outcome = api.Outcome_OUTCOME_DEAD
	}
	return h.finalAs(outcome, refuse.With(exit.ReasonChildIncomplete, "message %d to %s ended as %s: %s",
		answer.MessageId, answer.Recipient, output.Enum(answer.State), cmp.Or(answer.Result, "no reason was given")))
}

// childName returns a child's given name, or else the one that every client derives for it.
func childName(send *api.SendRequest) string {
	if send.Step != "" {
		return send.Step
	}
	return wire.DerivedStep(strings.Join(send.To, ","), send.Body)
}

// isSent is false for a cancelled child too. Sending it again restores one that was cancelled together with this task.
func isSent(child *api.Input) bool {
	return child != nil && child.State != api.DeliveryState_DELIVERY_STATE_CANCELLED
}

// await sends the children that earlier runs have not, and returns all in the same order once they have ended. Until then
// it suspends the task. A child is matched by its name alone, so its content may vary between runs.
func (h *handler) await(ctx context.Context, sends []*api.SendRequest, byStep map[string]*api.Input, perCommit int) ([]*api.Input, error) {
	unsent := slices.DeleteFunc(jobfile.PrerequisitesFirst(sends), func(send *api.SendRequest) bool { return isSent(byStep[send.Step]) })
	if slices.ContainsFunc(unsent, func(send *api.SendRequest) bool { return byStep[send.Step] == nil }) {
		if err := h.checkDivergence(ctx); err != nil {
			return nil, err
		}
	}
	if len(unsent) > 0 {
		err := h.spawn(ctx, unsent, byStep, perCommit)
		if err == nil {
			byStep, err = h.children(ctx)
		}
		if err != nil {
			return nil, err
		}
	}
	var (
		ended   []*api.Input
		awaited []uint64
	)
	for _, send := range sends {
		switch found := byStep[send.Step]; {
		case found == nil:
			return nil, refuse.With(api.ReasonNotFound, "child %s has just been purged; run this again to send it again", refuse.Quote(send.Step))
		case found.State.HasEnded():
			ended = append(ended, found)
		default:
			awaited = append(awaited, found.MessageId)
		}
	}
	if len(awaited) == 0 {
		return ended, nil
	}
	// If there are more than one wait can name, the next run waits for the rest.
	return nil, h.suspend(ctx, &api.FinishRequest{WaitFor: awaited[:min(len(awaited), wire.MaxAfter)]})
}

func (h *handler) spawn(ctx context.Context, sends []*api.SendRequest, earlier map[string]*api.Input, perCommit int) error {
	for len(sends) > 0 {
		batch := nextBatch(sends, perCommit)
		steps := make([]*api.Step, len(batch))
		for i, send := range batch {
			send.ParentFence, send.Work = h.Fence, true
			steps[i] = &api.Step{Step: &api.Step_Send{Send: send}}
		}
		err := h.commit(ctx, steps)
		changed := api.ReasonOf(err) == api.ReasonKeyReused
		switch {
		case changed && len(batch) > 1:
			err = h.spawn(ctx, batch, earlier, 1)
		case changed && earlier[batch[0].Step] != nil:
			// Only its first content can restore a cancelled child, so it stays cancelled.
			err = nil
		}
		if err != nil {
			return h.finalIfRefused(err)
		}
		sends = sends[len(batch):]
	}
	return nil
}

// nextBatch returns as many of the first sends as one commit can hold, and at least one.
func nextBatch(sends []*api.SendRequest, perCommit int) []*api.SendRequest {
	batch, size := sends[:min(len(sends), perCommit)], 0
	for i, send := range batch {
		size += proto.Size(send)
		if size > childBytesPerCommit && i > 0 {
			return batch[:i]
		}
	}
	return batch
}

func (h *handler) children(ctx context.Context) (byStep map[string]*api.Input, err error) {
	listed, err := pages.All(ctx, h.c.ListChildren, &api.ListChildrenRequest{DeliveryId: h.Delivery, Limit: 1000})
	byStep = map[string]*api.Input{}
	for _, each := range listed.GetChildren() {
		byStep[each.Step] = each
	}
	return byStep, err
}
