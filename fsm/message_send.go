package fsm

import (
	"bytes"
	"cmp"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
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
	forWork := req.MaxAttempts != 0 || req.Priority != 0 || req.Backoff != nil || req.MaxBackoff != nil || req.AttemptTimeout != nil ||
		req.FairnessKey != "" || req.Cost != 0
	delay, hasAfter := t.delayOf(req).AsDuration(), len(req.After)+len(req.AfterSteps) > 0
	switch badPriority := wire.CheckPriority(req.Priority); {
	case forWork && !req.Work:
		return refuse.Invalid(
			"maxAttempts, priority, backoff, attemptTimeout, fairnessKey and cost apply only to work; set work, or leave them out")
	case badPriority != nil:
		return badPriority
	case req.RunTime != nil && (req.Delay != nil || !req.RunTime.IsValid()):
		return refuse.Invalid("runTime must be a time, and does not go with delay")
	case req.RunTime != nil && delay > year:
		return refuse.Invalid("runTime is more than a year away; give an earlier one")
	case req.RunTime != nil && req.ExpiresIn != nil && req.ExpiresIn.AsDuration() <= delay:
		return refuse.Invalid("it would expire before its runTime; expiresIn counts from now, so make it longer, or give an expireTime")
	case req.Cost > maxUnits:
		return refuse.Invalid("cost is over %d; count in larger units", uint64(maxUnits))
	case !hasAfter && (req.WithInputs || req.AfterPolicy != api.AfterPolicy_AFTER_POLICY_UNSPECIFIED):
		return refuse.Invalid("withInputs and afterPolicy need after or afterSteps")
	case req.ExpiresIn != nil && req.ExpiresIn.AsDuration() <= delay:
		return refuse.Invalid("it would expire before it is available; make expiresIn longer than delay, or leave it out")
	case req.ExpireTime != nil && (req.ExpiresIn != nil || !req.ExpireTime.IsValid()):
		return refuse.Invalid("expireTime must be a time, and does not go with expiresIn")
	case req.ExpireTime != nil && t.ttlOf(req).AsDuration() <= delay:
		return refuse.Invalid("by the coordinator's clock, it expires before it is available; give a later expireTime")
	case req.AttemptTimeout != nil && req.AttemptTimeout.AsDuration() == 0:
		return refuse.Invalid("attemptTimeout is 0; leave it out for no limit")
	case req.Job == "" && req.ParentFence == 0 && (req.Step != "" || len(req.AfterSteps) > 0):
		return refuse.Invalid("step and afterSteps need a job")
	case strings.Contains(req.Job+req.Step+req.FairnessKey, separator):
		return refuse.Invalid("a job, a step or a fairness key must not hold a NUL character")
	}
	return cmp.Or(
		t.checkSize("the subject", req.Subject), t.checkSize("the content type", req.ContentType),
		t.checkSize("the correlation id", req.CorrelationId), t.checkSize("the fairness key", req.FairnessKey),
		t.checkSize("the job", req.Job), t.checkSize("the step", req.Step), t.checkBody("the body", req.Body),
		checkDuration("delay", t.delayOf(req)), checkDuration("expiresIn", req.ExpiresIn), checkDuration("attemptTimeout", req.AttemptTimeout),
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
		Cost: req.Cost, AfterEnded: req.AfterPolicy == api.AfterPolicy_AFTER_POLICY_ENDED, WithInputs: req.WithInputs,
	}
	origin, err := t.placeInTree(message, req)
	if err != nil {
		return nil, err
	}
	if err := t.rules().beforeSend(t, message); err != nil {
		return nil, err
	}
	if req.Step != "" {
		message.Content = contentOfStep(req)
		if first := t.stepOf.Get(stepName(message, req.Step)); first != 0 {
			return t.sendAgain(t.messages.Get(first), message.Content)
		}
	}
	to, recipients, err := t.resolveRecipients(req.To)
	if err := cmp.Or(err, t.checkCost(req, recipients)); err != nil {
		return nil, err
	}
	failed, err := t.addEdges(message, req)
	if err != nil {
		return nil, err
	}
	message.Attachments, err = t.checkAttachments(req.Attachments)
	if err != nil {
		return nil, err
	}
	t.addsData = true
	message.To, message.Deliveries, message.Unfinished = to, uint32(len(recipients)), uint32(len(recipients))
	if origin != nil {
		if err := t.countSpawned(message); err != nil {
			return nil, err
		}
	}
	t.emit(&api.Event{Type: api.EventType_EVENT_TYPE_MESSAGE_SENT, Sender: t.actor, MessageId: message.Id})
	t.storeBody(message)
	t.messages.Put(message)
	t.endUploads(message.Attachments)

	response := &api.SendResponse{MessageId: message.Id}
	for _, recipient := range recipients {
		response.Deliveries = append(response.Deliveries, t.showDelivery(t.deliver(t.newDelivery(message, recipient, req, origin), failed)))
	}
	if req.ProposeKey != "" {
		response.ConflictId, err = t.propose(req.ProposeKey, req.Body)
	}
	return response, err
}

// contentOfStep hashes what must be the same when a step is sent again. The fence and the headers, such as a trace's,
// belong to the attempt that sends it.
func contentOfStep(req *api.SendRequest) []byte {
	if req.ParentFence != 0 || len(req.Headers) > 0 {
		req = proto.CloneOf(req)
		if req.ParentFence != 0 {
			req.Job = ""
		}
		req.ParentFence, req.Headers = 0, nil
	}
	// Prepare has already checked the request's form.
	content, _, _ := hashRequest("Send", req)
	return content
}

// delayOf returns how long until a message is available, or nil if it is at once.
func (t *tx) delayOf(req *api.SendRequest) *durationpb.Duration {
	if req.RunTime == nil {
		return req.Delay
	}
	return durationpb.New(max(req.RunTime.AsTime().Sub(time.UnixMilli(t.root.WallMs)), 0))
}

// ttlOf returns how long until a message expires, or nil if it never does. Later changes to wall time do not affect it.
func (t *tx) ttlOf(req *api.SendRequest) *durationpb.Duration {
	const century = 100 * 365 * 24 * time.Hour
	if req.ExpireTime == nil {
		return req.ExpiresIn
	}
	return durationpb.New(min(req.ExpireTime.AsTime().Sub(time.UnixMilli(t.root.WallMs)), century))
}

// newDelivery returns the delivery that is to be created next. origin is the task that it inherits from, or nil.
func (t *tx) newDelivery(message *store.Message, recipient string, req *api.SendRequest, origin *store.Delivery) *store.Delivery {
	d := &store.Delivery{
		Id: t.nextRevision(), MessageId: message.Id, Swarm: t.swarm, Recipient: recipient, Work: req.Work, Attempt: 1, State: stateBlocked,
		AvailableNs: t.calendarAfter(t.delayOf(req)), ExpiresNs: t.calendarAfter(t.ttlOf(req)), Parent: message.Parent,
	}
	if req.Work {
		d.Priority, d.FairnessKey = cmp.Or(req.Priority, origin.GetPriority()), cmp.Or(req.FairnessKey, origin.GetFairnessKey())
	}
	if message.Job != "" {
		d.Job = jobOfMessage(message).local
	}
	markA2A(d, message, origin)
	return d
}

// deliver creates one delivery. It uses exactly one revision, so that the deliveries' ids follow their message's id.
func (t *tx) deliver(d *store.Delivery, failed uint64) *store.Delivery {
	switch {
	case failed != 0:
		return t.endDelivery(d, stateCancelled, causeSpoiled(failed))
	case t.isBlocked(d.MessageId):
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
	if first.Parent != 0 && !first.FollowUp {
		if err := t.restoreChild(first); err != nil {
			return nil, err
		}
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
