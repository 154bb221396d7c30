package fsm

import (
	"time"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ruchehq/ruche/api"
	apicodec "github.com/ruchehq/ruche/fsm/internal/api"
	"github.com/ruchehq/ruche/internal/store"
)

// showDelivery leaves out the body and all other free text, so that the result is small enough to store as an outcome.
func (t *tx) showDelivery(d *store.Delivery) *api.Delivery {
	shown := &api.Delivery{
		Id: d.Id, MessageId: d.MessageId, Sender: t.messages.Get(d.MessageId).Sender, Recipient: d.Recipient,
		Sequence: d.Sequence, State: shownState(d), Attempt: d.Attempt, Work: d.Work, Fence: d.Fence, LeaseId: d.LeaseId,
		ProgressTime: showTime(d.ProgressMs), MaxConcurrency: d.MaxConcurrency, ParentId: d.Parent, OutputBytes: d.OutputBytes,
	}
	if d.Fence != 0 {
		shown.Holder = d.Holder
	}
	if isBlockedOrDelayed(d) && d.AvailableNs > t.now() {
		shown.AvailableIn = showDuration(d.AvailableNs - t.now())
	}
	if d.State == stateAccepted && d.DeadlineNs != 0 {
		shown.AttemptRemaining = showDuration(max(d.DeadlineNs-t.root.ClockNs, 0))
	}
	shown.ProtoReflect().SetUnknown(encodeStamps(d))
	return shown
}

var stampsField = (*api.Delivery)(nil).ProtoReflect().Descriptor().Fields().ByName("stamps").Number()

// encodeStamps returns the stamps field already encoded, to be set as unknown bytes. A reader sees no difference,
// and building the stamps as messages would be a quarter of a task's cost.
func encodeStamps(d *store.Delivery) []byte {
	stamps := make([]byte, 0, 24*len(d.StampsMs))
	for i, ms := range d.StampsMs {
		state := statePending + api.DeliveryState(i)
		if state > stateAccepted {
			state = d.State
		}
		if ms != 0 {
			var buffer [32]byte
			stamp := apicodec.Stamp{State: state, Time: timestamppb.New(time.UnixMilli(ms)), Implied: d.Implied>>i&1 == 1}
			// The encoder fills the end of the buffer, and has no way to fail.
			size, _ := stamp.MarshalToSizedBufferVT(buffer[:])
			stamps = protowire.AppendTag(stamps, stampsField, protowire.BytesType)
			stamps = protowire.AppendBytes(stamps, buffer[len(buffer)-size:])
		}
	}
	return stamps
}

// showSummary returns a delivery as lists show it: with its subject and other short text, but no body.
func (t *tx) showSummary(d *store.Delivery) *api.Delivery {
	shown, message := t.showDelivery(d), t.messages.Get(d.MessageId)
	shown.Subject, shown.Job, shown.Step, shown.Note = message.Subject, message.Job, message.Step, d.Note
	shown.CorrelationId, shown.JobSender, shown.FairnessKey = message.CorrelationId, message.JobSender, d.FairnessKey
	shown.Usage = showAmounts(d.Usage)
	return shown
}

// showInFull returns a delivery with its result, its checkpoint and its history.
func (t *tx) showInFull(d *store.Delivery) *api.Delivery {
	shown := t.showDelivery(d)
	shown.Result, shown.History, shown.Checkpoint, shown.Note = t.resultOf(d), showHistory(d), d.Checkpoint, d.Note
	shown.CheckpointAuthor, shown.Usage = d.CheckpointAuthor, showAmounts(d.Usage)
	shown.ResultAttachments = showAttachments(d.Attachments, d.MessageId)
	return shown
}

func (t *tx) showMessage(message *store.Message) *api.Message {
	first := t.deliveries.Get(message.Id + 1)
	shown := &api.Message{
		Id: message.Id, Sender: message.Sender, SenderInstance: message.SenderInstance, To: message.To,
		Subject: message.Subject, Body: t.bodyOf(message), ContentType: message.ContentType,
		Work: message.Work, MaxAttempts: message.MaxAttempts, CreateTime: showTime(message.CreatedMs),
		Priority: first.Priority, After: message.After, BlockedBy: t.blockersOf(message.Id),
		Job: message.Job, Step: message.Step, CorrelationId: message.CorrelationId,
		JobSender: message.JobSender, ParentId: message.Parent, Depth: message.Depth, Headers: showHeaders(message.Headers),
		FairnessKey: first.FairnessKey, Cost: message.Cost, Attachments: showAttachments(message.Attachments, message.Id),
	}
	if message.AfterEnded {
		shown.AfterPolicy = api.AfterPolicy_AFTER_POLICY_ENDED
	}
	return shown
}

// addBodies fills in what showDelivery left out, unless retention has dropped the records.
func (t *tx) addBodies(deliveries []*api.Delivery) {
	for _, d := range deliveries {
		message := t.messages.Get(d.MessageId)
		d.Subject, d.Body, d.Job, d.Step = message.GetSubject(), t.bodyOf(message), message.GetJob(), message.GetStep()
		d.ContentType, d.SenderInstance, d.CorrelationId = message.GetContentType(), message.GetSenderInstance(), message.GetCorrelationId()
		d.JobSender, d.Headers = message.GetJobSender(), showHeaders(t.deliveredHeaders(message))
		d.Attachments = showAttachments(message.GetAttachments(), d.MessageId)
		stored := t.deliveries.Get(d.Id)
		d.Checkpoint, d.FairnessKey, d.Usage = stored.GetCheckpoint(), stored.GetFairnessKey(), showAmounts(stored.GetUsage())
		addWaitTimes(d, stored)
	}
	t.addInputsAndMemos(deliveries)
}

// fullSize is what a delivery adds to a reply once it has its body.
func (t *tx) fullSize(d *store.Delivery) int64 {
	m := t.messages.Get(d.MessageId)
	return sizeOf(d.Recipient, d.Holder, d.Checkpoint, m.Sender, m.Subject, m.Body, m.ContentType, m.SenderInstance, m.Job, m.Step,
		m.JobSender, d.FairnessKey) + headerBytes(t.deliveredHeaders(m)) + recordBytes*int64(len(d.Usage)) +
		int64(m.BodyBytes) + attachmentBytes(m.Attachments)
}

func showHistory(d *store.Delivery) (history []*api.Attempt) {
	for _, a := range d.History {
		history = append(history, &api.Attempt{
			Number: a.Number, Agent: a.Agent, Instance: a.Instance, Fence: a.Fence,
			StartTime: showTime(a.StartedMs), EndTime: showTime(a.EndedMs), Cause: a.Cause,
		})
	}
	return history
}
