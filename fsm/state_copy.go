package fsm

import (
	"slices"

	"github.com/ruchehq/ruche/internal/store"
)

// These records change often and can hold long lists, which proto.Clone would copy each time. So they have shallow
// copies. A test checks that no field is left out.

func copyMessage(m *store.Message) *store.Message {
	return &store.Message{
		Id: m.Id, Swarm: m.Swarm, Sender: m.Sender, SenderInstance: m.SenderInstance, To: m.To,
		Subject: m.Subject, Body: m.Body, ContentType: m.ContentType, Work: m.Work, MaxAttempts: m.MaxAttempts,
		Deliveries: m.Deliveries, Unfinished: m.Unfinished, CreatedMs: m.CreatedMs, FinishedNs: m.FinishedNs,
		After: m.After, Spoiled: m.Spoiled, BackoffNs: m.BackoffNs, MaxBackoffNs: m.MaxBackoffNs,
		AttemptTimeoutNs: m.AttemptTimeoutNs, Job: m.Job, Step: m.Step, Content: m.Content, CorrelationId: m.CorrelationId,
		JobSender: m.JobSender, Parent: m.Parent, Depth: m.Depth, FollowUp: m.FollowUp, Headers: m.Headers, Cost: m.Cost,
		AfterEnded: m.AfterEnded, WithInputs: m.WithInputs, BodyBytes: m.BodyBytes, Attachments: m.Attachments,
	}
}

// copyDelivery returns a copy whose stamps may be modified, and whose history may be appended to.
func copyDelivery(d *store.Delivery) *store.Delivery {
	return &store.Delivery{
		Id: d.Id, MessageId: d.MessageId, Swarm: d.Swarm, Recipient: d.Recipient, Sequence: d.Sequence, State: d.State,
		Work: d.Work, Attempt: d.Attempt, Spent: d.Spent, Implied: d.Implied, StampsMs: slices.Clone(d.StampsMs),
		Fence: d.Fence, LeaseId: d.LeaseId, Result: d.Result, History: slices.Clip(d.History), Holder: d.Holder,
		Priority: d.Priority, Since: d.Since, AvailableNs: d.AvailableNs, ExpiresNs: d.ExpiresNs, DeadlineNs: d.DeadlineNs,
		Checkpoint: d.Checkpoint, CheckpointAuthor: d.CheckpointAuthor, Note: d.Note, ProgressMs: d.ProgressMs, Job: d.Job,
		MaxConcurrency: d.MaxConcurrency, Parent: d.Parent, Suspended: d.Suspended, WakesAlone: d.WakesAlone, Inputs: d.Inputs,
		Usage: d.Usage, FairnessKey: d.FairnessKey, Turn: d.Turn, ThrottledBy: d.ThrottledBy,
		Parked: d.Parked, Booking: d.Booking, Attachments: d.Attachments, OutputBytes: d.OutputBytes, OutputBefore: d.OutputBefore,
		Memos: d.Memos, ResultStream: d.ResultStream, ThrottledNs: d.ThrottledNs, AsideFor: d.AsideFor,
		A2ATask: d.A2ATask, A2ARoot: d.A2ARoot, IsQuestion: d.IsQuestion, AnswerId: d.AnswerId,
	}
}

func copyThrottle(x *store.Throttle) *store.Throttle {
	return &store.Throttle{
		Serial: x.Serial, Swarm: x.Swarm, Name: x.Name, Concurrency: x.Concurrency, Rate: x.Rate, PerNs: x.PerNs, PerKey: x.PerKey,
		CoolDown: x.CoolDown, Stated: x.Stated, HoldsAll: x.HoldsAll, HoldsKeyless: x.HoldsKeyless,
	}
}
