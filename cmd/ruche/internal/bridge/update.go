package bridge

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
	"github.com/ruchehq/ruche/internal/refuse"
)

const (
	// noteBytes keeps a note or a reason under the cluster's limit for short texts.
	noteBytes = 900
	// maxDelaySeconds is a day. It keeps a mistake from hiding a task for months.
	maxDelaySeconds = 24 * 60 * 60
)

type updateArgs struct {
	ID     uint64 `arg:"id,required" doc:"The task."`
	Action string `arg:"action,required" enum:"progress complete fail hand_back decline cancel requeue"`
	Text   string `arg:"text" doc:"The result (name the branch or commit), the reason, or notes for whoever goes on with it."`
	Delay  uint64 `arg:"delay" doc:"With hand_back: seconds until it is offered again, as after a rate limit."`
}

func (t *toolCall) updateTask(args updateArgs) error {
	if err := t.checkDelay(args); err != nil {
		return err
	}
	m, err := t.findTask(args.ID)
	if err != nil {
		return err
	}
	t.enterSpan(m.delivery.Fence)
	switch args.Action {
	case "progress":
		err = t.progress(m, args.Text)
	case "complete":
		err = t.finish(m, api.Outcome_OUTCOME_COMPLETED, args.Text)
	case "fail":
		err = t.finish(m, api.Outcome_OUTCOME_FAILED, args.Text)
	case "hand_back":
		err = t.handBack(m, args.Text, time.Duration(args.Delay)*time.Second)
	case "decline":
		err = t.decline(m, args.Text)
	case "cancel":
		err = t.cancel(m, args.Text)
	case "requeue":
		err = t.requeue(m)
	}
	if outcome, ends := outcomeOfAction[args.Action]; ends && err == nil {
		t.spans.end(m.delivery.Fence, outcome)
	}
	if err != nil && api.ReasonOf(err) != api.ReasonStaleFence && api.ReasonOf(err) != api.ReasonAlreadyFinished {
		return err
	}
	now, failure := t.find(m.Id)
	if failure != nil {
		return failure
	}
	if err != nil {
		return notHeld(now, refusalIn(err))
	}
	t.out.line("Task %d is %s.", m.Id, taskStatus(now.delivery))
	if t.holds(m.delivery) && !t.holds(now.delivery) {
		t.remindOfClaims()
	}
	return nil
}

func (t *toolCall) checkDelay(args updateArgs) error {
	switch {
	case args.Delay == 0:
		return nil
	case args.Action != "hand_back":
		return refuse.Invalid("delay goes only with hand_back; leave it out")
	case args.Delay > maxDelaySeconds:
		return refuse.Invalid("delay is in seconds, and at most %d, which is a day", maxDelaySeconds)
	}
	supported, err := t.c.Supports(t.ctx, api.FeatureRecoverableOutcomes)
	if err != nil || supported {
		return err
	}
	return refuse.With(api.ReasonUnavailableOperation,
		"this cluster cannot delay a hand-back. Leave out delay, or ask your user to run: ruche admin upgrade")
}

func (t *toolCall) holds(d *api.Delivery) bool {
	return d.State == accepted && d.Holder == t.agent
}

func notHeld(m *message, refusal *api.Error) error {
	advice := fmt.Sprintf("Ask %s, who assigned it, if that is wrong.", m.Sender)
	if isReady(m.delivery) {
		advice = fmt.Sprintf("If it is for you, call take id=%d, and then report again.", m.Id)
	}
	if len(refusal.Conflicts) > 0 {
		advice = fmt.Sprintf("Your result is kept for review as conflict %d. %s", refusal.Conflicts[0].Id, advice)
	}
	return refuse.With(refusal.Reason, "you do not hold task %d: it is %s. %s", m.Id, taskStatus(m.delivery), advice)
}

var errNotHeld = &api.Error{Reason: api.ReasonStaleFence}

func (t *toolCall) progress(m *message, text string) error {
	if !t.holds(m.delivery) {
		return errNotHeld
	}
	req := &api.ProgressRequest{Meta: t.meta(), DeliveryId: m.delivery.Id, Fence: m.delivery.Fence, Note: clip(text, noteBytes)}
	if text != "" {
		req.Checkpoint = &text
	}
	_, err := do(t, t.c.Progress, req)
	return err
}

func (t *toolCall) finish(m *message, outcome api.Outcome, result string) error {
	d := m.delivery
	req := &api.FinishRequest{DeliveryId: d.Id, Fence: t.lastFence(d), Outcome: outcome, Result: result}
	if req.Fence == 0 {
		return errNotHeld
	}
	// The result also goes as a message, which reaches the sender's hooks and survives its restart. One commit sends it exactly once.
	if t.holds(d) && m.Sender != t.agent && !strings.HasPrefix(m.Sender, "@") {
		report := reportOn(m, output.Enum(outcome), result)
		_, err := do(t, t.c.Commit, &api.CommitRequest{
			Meta: t.meta(), Steps: []*api.Step{{Step: &api.Step_Finish{Finish: req}}, {Step: &api.Step_Send{Send: report}}},
		})
		// A message that cannot be sent must not hold up the result.
		unsendable := []string{api.ReasonForbidden, api.ReasonUnknownRecipient, api.ReasonQuotaExceeded, api.ReasonTooLarge}
		if !slices.Contains(unsendable, api.ReasonOf(err)) {
			return err
		}
	}
	meta := t.meta()
	if !t.holds(d) {
		// A late result that is repeated is kept once.
		meta.IdempotencyKey = keyFor(req)
	}
	req.Meta = meta
	_, err := do(t, t.c.Finish, req)
	return err
}

func reportOn(m *message, ending, text string) *api.SendRequest {
	return &api.SendRequest{
		To: []string{m.Sender}, Subject: fmt.Sprintf("Task %d %s: %s", m.Id, ending, clip(m.Subject, subjectBytes)), Body: text,
	}
}

// lastFence returns the fence of the agent's latest attempt, or 0 if it has made none.
func (t *toolCall) lastFence(d *api.Delivery) uint64 {
	if d.Holder == t.agent {
		return d.Fence
	}
	for _, attempt := range slices.Backward(d.History) {
		if attempt.Agent == t.agent {
			return attempt.Fence
		}
	}
	return 0
}

// handBack sends the request even if the task is no longer held. The cluster can tell a retry from a late call.
func (t *toolCall) handBack(m *message, notes string, delay time.Duration) error {
	d := m.delivery
	fence := t.lastFence(d)
	if fence == 0 {
		return errNotHeld
	}
	if notes != "" && t.holds(d) {
		if err := t.progress(m, notes); err != nil {
			return err
		}
	}
	req := &api.FinishRequest{Meta: t.meta(), DeliveryId: d.Id, Fence: fence, Outcome: api.Outcome_OUTCOME_HANDED_BACK}
	if delay > 0 {
		req.RetryAfter = durationpb.New(delay)
	}
	_, err := do(t, t.c.Finish, req)
	return err
}

func (t *toolCall) decline(m *message, reason string) error {
	if m.delivery.Recipient != t.agent {
		return refuse.With(api.ReasonNotRecipient,
			"task %d is for %s, so it is not yours to decline. Leave it, or use hand_back if you hold it.",
			m.Id, m.delivery.Recipient)
	}
	res, err := do(t, t.c.Decline, &api.DeclineRequest{Meta: t.meta(), DeliveryId: m.delivery.Id, Reason: clip(reason, noteBytes)})
	if err == nil && m.Sender != t.agent {
		// A decline cannot be a step of a commit, so an idempotency key sends the report once. The decline
		// holds even if the report fails.
		report := reportOn(m, "declined", reason)
		// A task that is requeued can be declined again.
		d := res.Delivery
		key := fmt.Sprintf("mcp/declined/%d/%d/%d", d.Id, d.Attempt, d.Stamps[len(d.Stamps)-1].Time.AsTime().UnixMilli())
		report.Meta = &api.Meta{LeaseId: t.lease, IdempotencyKey: key}
		_, _ = do(t, t.c.Send, report)
	}
	return err
}

// cancel is stricter than the cluster, where the grant that lets an agent see a queue lets it cancel there too.
func (t *toolCall) cancel(m *message, reason string) error {
	if m.Sender != t.agent {
		return refuse.With(api.ReasonForbidden, "%s assigned task %d, so ask them to cancel it. If you hold it, use hand_back or fail.",
			m.Sender, m.Id)
	}
	_, err := do(t, t.c.Cancel, &api.CancelRequest{Meta: t.meta(), MessageId: m.Id, Reason: clip(reason, noteBytes)})
	return err
}

// requeue changes nothing if the task is unfinished, so it is safe to repeat.
func (t *toolCall) requeue(m *message) error {
	// The grant that lets an agent see a queue must not let it undo another's cancellation.
	if m.delivery.State == api.DeliveryState_DELIVERY_STATE_CANCELLED && m.Sender != t.agent {
		return refuse.With(api.ReasonForbidden, "task %d was cancelled. %s assigned it, so ask them to requeue it.", m.Id, m.Sender)
	}
	res, err := do(t, t.c.Requeue, &api.RequeueRequest{Meta: t.meta(), MessageId: m.Id})
	switch state := m.delivery.State; {
	case err != nil || res.Requeued > 0:
		return err
	case state == completed:
		return refuse.Invalid("task %d has completed, so it cannot be requeued. To have it done again, use assign.", m.Id)
	case state > accepted:
		return refuse.With(api.ReasonUnavailableOperation, "task %d is %s, and this cluster requeues only dead work. "+
			"Use assign, or ask your user to run: ruche admin upgrade", m.Id, output.Enum(state))
	}
	t.out.line("Nothing was requeued, since it has not ended.")
	return nil
}
