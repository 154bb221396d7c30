package fsm

import (
	"cmp"
	"iter"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
)

// The operations of the A2A gateway. No grant, not even review, opens another caller's tasks to them.

// maxTurns bounds the history in one reply.
const maxTurns = 200

// findA2ATask gives the same refusal for another caller's task as for one that does not exist.
func (t *tx) findA2ATask(recipient string, id uint64, orQuestion bool) (*store.Delivery, *api.Error) {
	d := t.deliveries.Get(id + 1)
	if orQuestion && d.GetIsQuestion() {
		d = t.deliveries.Get(d.A2ARoot)
	}
	if d.GetA2ATask() == nil || d.Swarm != t.swarm || d.A2ATask.Caller != t.actor || d.Recipient != recipient {
		return nil, refuse.With(api.ReasonNotFound, "%s has sent no task %d to %s, or it has been dropped", t.actor, id, refuse.Quote(recipient))
	}
	return d, nil
}

func (t *tx) getA2ATask(req *store.GetA2ATaskRequest) (*store.GetA2ATaskResponse, *api.Error) {
	d, err := t.findA2ATask(req.Recipient, req.TaskId, req.OrQuestion)
	if err != nil {
		return nil, err
	}
	if d.A2ATask.Revision == req.SeenRevision && d.OutputBytes <= req.SeenOutputBytes {
		t.wait(Topic{kind: topicRecord, id: d.Id})
	}
	response := &store.GetA2ATaskResponse{Task: d.A2ATask, DeliveryId: d.Id, OutputBytes: d.OutputBytes}
	switch {
	case !req.WithContent:
	case hasEnded(d):
		response.Text, response.Attachments = t.resultOf(d), showAttachments(d.Attachments, d.MessageId)
	case d.A2ATask.Question != 0:
		question := t.turnOf(d.A2ATask.Question)
		response.Text, response.Attachments = question.Text, question.Attachments
	default:
		response.Text = d.Note
	}
	t.fits(recordBytes + int64(proto.Size(response)))
	for turn := range t.turnsOf(d, int(min(req.HistoryLength, maxTurns))) {
		if !t.meter.UnderSoftLimit() || !t.fits(recordBytes+int64(proto.Size(turn))) {
			break
		}
		response.History = append(response.History, turn)
	}
	slices.Reverse(response.History)
	return response, nil
}

// turnOf shows a task's first message, or a question.
func (t *tx) turnOf(messageID uint64) *store.Turn {
	message := t.messages.Get(messageID)
	turn := &store.Turn{
		MessageId: messageID, IsQuestion: message.GetParent() != 0, Text: cmp.Or(t.bodyOf(message), message.GetSubject()),
		ContentType: message.GetContentType(), Attachments: showAttachments(message.GetAttachments(), messageID),
	}
	if !turn.IsQuestion {
		turn.CallerMessageId = callerMessageID(message)
	}
	return turn
}

// turnsOf yields up to so many of a task's turns, latest first.
func (t *tx) turnsOf(task *store.Delivery, most int) iter.Seq[*store.Turn] {
	return func(yield func(*store.Turn) bool) {
		next := func(turn *store.Turn) bool {
			most--
			return yield(turn) && most > 0
		}
		if most == 0 || task.A2ATask.Question != 0 && !next(t.turnOf(task.A2ATask.Question)) {
			return
		}
		ended := t.endedQuestionsOf.AtOrBefore(task.Id, t.root.Revision)
		for ; ended.ID != 0; ended = t.endedQuestionsOf.AtOrBefore(task.Id, ended.Rank-1) {
			question := t.deliveries.Get(ended.ID)
			if question.State == stateCompleted && !next(t.answerTo(question)) || !next(t.turnOf(question.MessageId)) {
				return
			}
		}
		yield(t.turnOf(task.MessageId))
	}
}

func (t *tx) answerTo(question *store.Delivery) *store.Turn {
	return &store.Turn{
		MessageId: question.MessageId, CallerMessageId: question.AnswerId,
		Text: t.resultOf(question), Attachments: showAttachments(question.Attachments, question.MessageId),
	}
}

func (t *tx) listA2ATasks(req *store.ListA2ATasksRequest) (*store.ListA2ATasksResponse, *api.Error) {
	sinceMs, err := millisOf("statusTimestampAfter", req.SinceTime, 0)
	if err != nil {
		return nil, err
	}
	list := a2aList(t.swarm, t.actor, req.Recipient, "", req.State)
	if req.CorrelationId != "" {
		list = a2aList(t.swarm, t.actor, req.Recipient, req.CorrelationId, 0)
	}
	// With one filter or none, the index has the whole answer.
	needsRecords := req.SinceTime != nil || req.CorrelationId != "" && req.State != 0
	response := &store.ListA2ATasksResponse{}
	for top, begun := cmp.Or(req.FromRevision, t.root.Revision), false; ; begun = true {
		t.meter.Charge(searchCost)
		item := t.a2aTasks.AtOrBefore(list, top)
		if item.ID == 0 {
			return response, nil
		}
		if begun && !t.meter.UnderSoftLimit() {
			response.NextRevision = item.Rank
			return response, nil
		}
		top = item.Rank - 1
		if needsRecords {
			task := t.deliveries.Get(item.ID).A2ATask
			if task.ChangedMs+t.root.WallSetbackMs < sinceMs {
				return response, nil
			}
			if task.ChangedMs < sinceMs || cmp.Or(req.State, task.State) != task.State {
				continue
			}
		}
		if req.Limit > 0 && response.Count == uint64(req.Limit) {
			response.NextRevision = item.Rank
			return response, nil
		}
		response.Count++
		if req.Limit > 0 {
			response.Tasks = append(response.Tasks, &store.ListA2ATasksResponse_Item{TaskId: item.ID - 1, Revision: item.Rank})
		}
	}
}

func (t *tx) answerA2ATask(req *store.AnswerA2ATaskRequest) (*store.AnswerA2ATaskResponse, *api.Error) {
	d, err := t.findA2ATask(req.Recipient, req.TaskId, false)
	if err := cmp.Or(err, t.checkSize("the messageId", req.CallerMessageId), t.checkBody("the answer", req.Text)); err != nil {
		return nil, err
	}
	d = t.applyCancellation(d)
	switch task := d.A2ATask; {
	case cmp.Or(req.CorrelationId, task.CorrelationId) != task.CorrelationId:
		return nil, refuse.Invalid("task %d is in another context; give its own contextId, or leave that out", req.TaskId)
	case hasEnded(d):
		return nil, refuse.With(api.ReasonAlreadyFinished,
			"task %d has ended, and takes no more messages; to go on in its context, give the contextId and no taskId", req.TaskId)
	case task.Question == 0:
		return nil, refuse.With(api.ReasonConflict,
			"task %d is not waiting for input; wait until it is, or leave out the taskId to start another", req.TaskId)
	}
	if _, err := t.resolveAddress(d.Recipient); err != nil {
		return nil, err
	}
	question := d.A2ATask.Question + 1
	taken, err := t.take(&api.TakeRequest{DeliveryId: question, Limit: 1, Ttl: showDuration(t.limits().MinTtlNs)})
	if err != nil {
		return nil, err
	}
	if len(taken.Deliveries) == 0 {
		return nil, refuse.With(api.ReasonConflict, "the job of task %d is paused; answer once it has been resumed", req.TaskId)
	}
	answered := copyDelivery(t.deliveries.Get(question))
	answered.AnswerId = req.CallerMessageId
	t.deliveries.Put(answered)
	_, err = t.finish(&api.FinishRequest{
		DeliveryId: question, Fence: answered.Fence, Outcome: api.Outcome_OUTCOME_COMPLETED, Result: req.Text, Attachments: req.Attachments,
	})
	return &store.AnswerA2ATaskResponse{}, err
}
