package program

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/cmdline"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/running"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
	"github.com/ruchehq/ruche/cmd/ruche/internal/exit"
	"github.com/ruchehq/ruche/cmd/ruche/internal/pages"
	"github.com/ruchehq/ruche/internal/refuse"
)

// The kinds of name. Those of steps and sleeps begin the names of their memos, which every client must spell alike.
const (
	kindStep  = "step:"
	kindSleep = "sleep:"
	kindChild = "child:"
)

const waitHelp = `

If it must wait, it suspends the task and exits with 12, so that "set -e" ends the script. The
task then holds no worker, and its program runs again from the top when the wait is over.`

var errSuspended = refuse.With(exit.ReasonSuspended, "the task is suspended, and runs again from the top when its wait is over")

// handler is one durable verb's view of its task.
type handler struct {
	running.Task
	s *session.Session
	c *client.Client
}

// durableVerb makes cmd a verb that acts for the task of the program that runs it, or for the one that its flags name.
func durableVerb(s *session.Session, cmd *cobra.Command, run func(context.Context, *handler, []string) error) *cobra.Command {
	h := &handler{s: s}
	cmd.Flags().Var((*cmdline.IDValue)(&h.Delivery), "delivery", "a task that you have taken, in place of the program's own")
	cmd.Flags().Var((*cmdline.IDValue)(&h.Fence), "fence", "the fence of that task")
	cmd.MarkFlagsRequiredTogether("delivery", "fence")
	connected := s.Connected(session.AgentOnly, func(ctx context.Context, c *client.Client, args []string) error {
		h.c = c
		if os.Getenv(insideStepVariable) != "" {
			return h.final(refuse.Invalid("%s cannot run inside a step, since a rerun skips the step; move it out", cmd.CommandPath()))
		}
		// The script may have ignored a suspension or a stop. Anything computed from the missing result must not be saved or sent.
		err := h.unlessSuspended(h.CheckStopped())
		if err == nil {
			err = run(ctx, h, args)
		}
		if api.ReasonOf(err) == api.ReasonStaleFence {
			err = h.unlessSuspended(err)
		}
		if errors.Is(err, errSuspended) && h.Task == running.Own() && !s.JSON {
			// The worker logs it.
			return ExitCode(exit.Code(exit.ReasonSuspended))
		}
		return err
	})
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		h.Task = cmp.Or(h.Task, running.Own())
		if h.Delivery == 0 || h.Fence == 0 {
			return refuse.Invalid("%s acts for a task; run it in a program under ruche work, or give --delivery and --fence", cmd.CommandPath())
		}
		return connected(cmd, args)
	}
	return cmd
}

// final returns an error that another attempt would only repeat. If it ends the program, the task is dead at once.
func (h *handler) final(err error) error {
	return h.finalAs(api.Outcome_OUTCOME_DEAD, err)
}

func (h *handler) finalAs(outcome api.Outcome, err error) error {
	return errors.Join(err, h.NoteFinal(exit.Code(api.ReasonOf(err)), outcome))
}

// finalIfRefused is final for a request that the cluster would refuse again. It returns any other error as it is.
func (h *handler) finalIfRefused(err error) error {
	switch api.ReasonOf(err) {
	case api.ReasonInvalid, api.ReasonTooLarge, api.ReasonKeyReused, api.ReasonUnknownRecipient, api.ReasonForbidden:
		return h.final(err)
	}
	return err
}

// commitStep matches the position that begins the refusal of a commit.
var commitStep = regexp.MustCompile(`^step (\d+): `)

// commit replaces the position in a refusal, which users would take for one of their own steps, with a child's name.
func (h *handler) commit(ctx context.Context, steps []*api.Step) error {
	_, err := h.c.Commit(ctx, &api.CommitRequest{Steps: steps})
	refusal, refused := errors.AsType[*api.Error](err)
	if !refused {
		return err
	}
	if found := commitStep.FindStringSubmatch(refusal.Message); found != nil {
		refusal.Message = strings.TrimPrefix(refusal.Message, found[0])
		position, _ := strconv.Atoi(found[1])
		if 1 <= position && position <= len(steps) && steps[position-1].GetSend() != nil {
			refusal.Message = fmt.Sprintf("child %s: %s", refuse.Quote(steps[position-1].GetSend().Step), refusal.Message)
		}
	}
	return err
}

func (h *handler) unlessSuspended(otherwise error) error {
	suspended, err := h.IsSuspended()
	if suspended {
		return errSuspended
	}
	return cmp.Or(otherwise, err)
}

// suspend commits some steps and a suspension. It returns errSuspended if that succeeds.
func (h *handler) suspend(ctx context.Context, wait *api.FinishRequest, steps ...*api.Step) error {
	wait.DeliveryId, wait.Fence, wait.Outcome = h.Delivery, h.Fence, api.Outcome_OUTCOME_SUSPENDED
	steps = append(steps, &api.Step{Step: &api.Step_Finish{Finish: wait}})
	h.FlushOutput(ctx)
	err := h.Suspend(func() error { return h.commit(ctx, steps) })
	return cmp.Or[error](h.finalIfRefused(err), errSuspended)
}

// saveMemo returns the step of a commit that saves a memo.
func (h *handler) saveMemo(memo *api.Memo) *api.Step {
	return &api.Step{Step: &api.Step_Progress{Progress: &api.ProgressRequest{DeliveryId: h.Delivery, Fence: h.Fence, Memo: memo}}}
}

// findMemo returns the memo for the next use of a name. If none has been saved, it returns one with only its name set.
func (h *handler) findMemo(ctx context.Context, kind, name string) (memo *api.Memo, saved bool, err error) {
	if name == "" {
		return nil, false, h.final(refuse.Invalid("NAME is empty"))
	}
	if err := h.WithNames(kind, func(unique func(string) string) { name = kind + unique(name) }); err != nil {
		return nil, false, err
	}
	return h.readMemo(ctx, name)
}

func (h *handler) readMemo(ctx context.Context, name string) (memo *api.Memo, saved bool, err error) {
	found, err := pages.All(ctx, h.c.ListMemos, &api.ListMemosRequest{DeliveryId: h.Delivery, Name: name})
	if len(found.GetMemos()) > 0 {
		return found.Memos[0], true, err
	}
	return &api.Memo{Name: name}, false, err
}

func sleepCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "sleep NAME DURATION",
		Short:   "In a task: wait for a time, without holding a worker",
		Long:    "Wait for up to a year. Once the sleep of this name is over, it succeeds at once." + waitHelp,
		Example: "  ruche sleep cooling-off 2d",
	}
	return durableVerb(s, cmd, func(ctx context.Context, h *handler, args []string) error {
		length, err := cmdline.ParseDuration(args[1])
		if err != nil {
			return refuse.Invalid("DURATION: %v", err)
		}
		memo, saved, err := h.findMemo(ctx, kindSleep, args[0])
		if err != nil || saved || length.AsDuration() == 0 {
			return s.Reply(map[string]any{"sleep": args[0]}, err, func() {})
		}
		memo.Value = "null"
		return h.suspend(ctx, &api.FinishRequest{WaitTimeout: length}, h.saveMemo(memo))
	})
}
