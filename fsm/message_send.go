package fsm

import (
	"bytes"
	"cmp"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
	"github.com/ruchehq/ruche/internal/wire"
)

const (
	defaultAttempts   = 5
	defaultBackoff    = time.Second
	defaultMaxBackoff = 5 * time.Minute
)

func sendDefaults(req *api.SendRequest) {
	req.Work = req.Work || slices.ContainsFunc(req.To, func(to string) bool { return strings.HasPrefix(addressOf(to), typeQueue) })
	if !req.Work {
		return
	}
	req.MaxAttempts = cmp.Or(req.MaxAttempts, defaultAttempts)
	req.Backoff = cmp.Or(req.Backoff, durationpb.New(defaultBackoff))
	req.MaxBackoff = cmp.Or(req.MaxBackoff, durationpb.New(max(defaultMaxBackoff, req.Backoff.AsDuration())))
}

func (t *tx) checkSend(req *api.SendRequest) *api.Error {
	forWork := req.MaxAttempts != 0 || req.Priority != 0 || req.Backoff != nil || req.MaxBackoff != nil || req.AttemptTimeout != nil
	switch badPriority := wire.CheckPriority(req.Priority); {
	case forWork && !req.Work:
		return refuse.Invalid("maxAttempts, priority, backoff and attemptTimeout apply only to work; set work, or leave them out")
	case badPriority != nil:
		return badPriority
	case req.ExpiresIn != nil && req.ExpiresIn.AsDuration() <= req.Delay.AsDuration():
		return refuse.Invalid("it would expire before it is available; make expiresIn longer than delay, or leave it out")
	case req.ExpireTime != nil && (req.ExpiresIn != nil || !req.ExpireTime.IsValid()):
		return refuse.Invalid("expireTime must be a time, and does not go with expiresIn")
	case req.ExpireTime != nil && t.ttlOf(req).AsDuration() <= req.Delay.AsDuration():
		return refuse.Invalid("by the coordinator's clock, it expires before it is available; give a later expireTime")
	case req.AttemptTimeout != nil && req.AttemptTimeout.AsDuration() == 0:
		return refuse.Invalid("attemptTimeout is 0; leave it out for no limit")
	case req.Job == "" && (req.Step != "" || len(req.AfterSteps) > 0):
		return refuse.Invalid("step and afterSteps need a job")
	case strings.Contains(req.Job+req.Step, separator):
		return refuse.Invalid("a job or step must not hold a NUL character")
	}
	return cmp.Or(
		t.checkSize("the subject", req.Subject), t.checkSize("the content type", req.ContentType),
		t.checkSize("the correlation id", req.CorrelationId),
		t.checkSize("the job", req.Job), t.checkSize("the step", req.Step), t.checkBody("the body", req.Body),
		checkDuration("delay", req.Delay), checkDuration("expiresIn", req.ExpiresIn), checkDuration("attemptTimeout", req.AttemptTimeout),
		checkDuration("backoff", req.Backoff), checkDuration("maxBackoff", req.MaxBackoff),
	)
}

func (t *tx) send(req *api.SendRequest) (*api.SendResponse, *api.Error) {
	if err := t.checkSend(req); err != nil {
		return nil, err
	}
	message := &store.Message{
		Id: t.nextRevision(), Swarm: t.swarm, Sender: t.actor, SenderInstance: t.lease.GetInstance(), CreatedMs: t.root.WallMs,
		Subject: req.Subject, Body: req.Body, ContentType: req.ContentType, Work: req.Work, MaxAttempts: req.MaxAttempts,
		BackoffNs: int64(req.Backoff.AsDuration()), MaxBackoffNs: int64(req.MaxBackoff.AsDuration()),
		AttemptTimeoutNs: int64(req.AttemptTimeout.AsDuration()), Job: req.Job, Step: req.Step, CorrelationId: req.CorrelationId,
	}
	if err := t.rules().beforeSend(t, message); err != nil {
		return nil, err
	}
	if req.Step != "" {
		// Prepare has already checked the request's form.
		message.Content, _, _ = hashRequest("Send", req)
		if first := t.stepOf[stepName(t.self(), req.Job, req.Step)]; first != 0 {
			return t.sendAgain(t.messages.Get(first), message.Content)
		}
	}
	to, recipients, err := t.resolveRecipients(req.To)
	if err != nil {
		return nil, err
	}
	failed, err := t.addEdges(message, req)
	if err != nil {
		return nil, err
	}
	t.addsData = true
	message.To, message.Deliveries, message.Unfinished = to, uint32(len(recipients)), uint32(len(recipients))
	t.emit(&api.Event{Type: api.EventType_EVENT_TYPE_MESSAGE_SENT, Sender: t.actor, MessageId: message.Id})
	t.messages.Put(message)

	response := &api.SendResponse{MessageId: message.Id}
	for _, recipient := range recipients {
		response.Deliveries = append(response.Deliveries, t.showDelivery(t.deliver(message, recipient, req, failed)))
	}
	if req.ProposeKey != "" {
		response.ConflictId, err = t.propose(req.ProposeKey, req.Body)
	}
	return response, err
}

// ttlOf returns how long until a message expires, or nil if it never does. Later changes to wall time do not affect it.
func (t *tx) ttlOf(req *api.SendRequest) *durationpb.Duration {
	const century = 100 * 365 * 24 * time.Hour
	if req.ExpireTime == nil {
		return req.ExpiresIn
	}
	return durationpb.New(min(req.ExpireTime.AsTime().Sub(time.UnixMilli(t.root.WallMs)), century))
}

// deliver creates one delivery. It uses exactly one revision, so that the deliveries' ids follow their message's id.
func (t *tx) deliver(message *store.Message, recipient string, req *api.SendRequest, failed uint64) *store.Delivery {
	d := &store.Delivery{
		Id: t.nextRevision(), MessageId: message.Id, Swarm: t.swarm, Recipient: recipient, Work: req.Work, Attempt: 1,
		Priority: req.Priority, AvailableNs: t.calendarAfter(req.Delay), ExpiresNs: t.calendarAfter(t.ttlOf(req)), State: stateBlocked,
	}
	if req.Job != "" {
		d.Job = jobName(t.actor, req.Job)
	}
	switch {
	case failed != 0:
		return t.endDelivery(d, stateCancelled, causeSpoiled(failed))
	case t.blockers.Count(message.Id) > 0:
		t.saveDelivery(d, "")
	default:
		t.offer(d, "")
	}
	return d
}

// sendAgain answers a Send for a step that its job already has.
func (t *tx) sendAgain(first *store.Message, content []byte) (*api.SendResponse, *api.Error) {
	if !bytes.Equal(first.Content, content) {
		return nil, refuse.With(api.ReasonKeyReused,
			"job %s already has a different step %s, message %d; give changed work a new step or job name",
			refuse.Quote(first.Job), refuse.Quote(first.Step), first.Id)
	}
	if err := t.countDeliveries(int(first.Deliveries)); err != nil {
		return nil, err
	}
	response := &api.SendResponse{MessageId: first.Id, Existing: true}
	t.eachDelivery(first, 0, func(d *store.Delivery) bool {
		response.Deliveries = append(response.Deliveries, t.showDelivery(d))
		return true
	})
	return response, nil
}

// countDeliveries bounds the deliveries of a whole request, over all its steps.
func (t *tx) countDeliveries(more int) *api.Error {
	t.deliveryCount += more
	if limit := t.limits().Recipients; uint64(t.deliveryCount) > limit {
		return refuse.With(api.ReasonTooLarge, "the request makes more than %d deliveries; split it", limit)
	}
	return nil
}
