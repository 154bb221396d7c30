package fsm

import (
	"slices"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/fsm/internal/table"
	"github.com/ruchehq/ruche/internal/store"
	"github.com/ruchehq/ruche/internal/wire"
)

// An A2A task is an ordinary task whose delivery also stores its status as A2A sees it. A2A lists tasks by their latest
// change of status, and filters them by it, so the status must be in an index.
//
// A question is work that the task, or any task below it, has sent to the caller alone and has suspended itself to wait for.
// It is no question before that, because the output that leads up to it may still be on its way.
//
// A task and a question each have one delivery, whose id is one more than its message's.

const (
	taskSubmitted     = store.TaskState_TASK_STATE_SUBMITTED
	taskWorking       = store.TaskState_TASK_STATE_WORKING
	taskInputRequired = store.TaskState_TASK_STATE_INPUT_REQUIRED
)

var endedTaskStates = map[api.DeliveryState]store.TaskState{
	stateCompleted: store.TaskState_TASK_STATE_COMPLETED,
	stateFailed:    store.TaskState_TASK_STATE_FAILED,
	stateDead:      store.TaskState_TASK_STATE_FAILED,
	stateExpired:   store.TaskState_TASK_STATE_FAILED,
	stateCancelled: store.TaskState_TASK_STATE_CANCELED,
	stateDeclined:  store.TaskState_TASK_STATE_REJECTED,
}

// a2aList names the list of a caller's tasks for one recipient. A context, or else a state, narrows it.
func a2aList(swarm, caller, recipient, correlationID string, state store.TaskState) name {
	return name{swarm, join(join(caller, recipient), join(formatID(uint64(state)), correlationID))}
}

// heldIn names the tasks of one context that an agent holds.
func heldIn(context name, holder string) name {
	return name{context.swarm, join(holder, context.local)}
}

func (m *machine) indexA2A() {
	m.a2aTasks = newTiered(m, spaceA2ATasks, name.joined)
	lists := table.TieredMultiHook(m.a2aTasks, m.deliveries, func(d *store.Delivery) []table.Position[name] {
		task := d.A2ATask
		if task == nil {
			return nil
		}
		in := func(correlationID string, state store.TaskState) table.Position[name] {
			return table.At(a2aList(d.Swarm, task.Caller, d.Recipient, correlationID, state), task.Revision, d.Id)
		}
		return slices.Compact([]table.Position[name]{in(task.CorrelationId, 0), in("", 0), in("", task.State)})
	})
	m.deliveries.OnChange(func(old, next *store.Delivery) {
		if old.GetA2ATask() != nil || next.GetA2ATask() != nil {
			lists(old, next)
		}
	})
	m.a2aHeld = table.IndexBy(m.deliveries, func(d *store.Delivery) table.Position[name] {
		if d.A2ATask == nil || d.State != stateAccepted {
			return table.Position[name]{}
		}
		return byID(heldIn(a2aList(d.Swarm, d.A2ATask.Caller, d.Recipient, d.A2ATask.CorrelationId, 0), d.Holder), d.Id)
	})
	m.endedQuestionsOf = tieredBy(m, m.deliveries, spaceQuestions, idKey, func(d *store.Delivery) table.Position[uint64] {
		return table.At(d.A2ARoot, d.Since, d.Id).When(d.IsQuestion && hasEnded(d))
	})
	m.openQuestionsOf = table.IndexBy(m.deliveries, func(d *store.Delivery) table.Position[uint64] {
		return byID(d.A2ARoot, d.Id).When(isOpenQuestion(d))
	})
}

// callerMessageID returns "" for a message that no A2A caller sent. Children inherit the header, so they have it too.
func callerMessageID(message *store.Message) string {
	for _, h := range message.GetHeaders() {
		if h.Name == wire.A2AMessageID {
			return h.Value
		}
	}
	return ""
}

func isA2AMessage(message *store.Message) bool {
	return message.Work && message.Deliveries == 1 && message.Parent == 0 && !message.FollowUp && callerMessageID(message) != ""
}

func isOpenQuestion(d *store.Delivery) bool {
	return d.GetIsQuestion() && isReady(d)
}

// a2aRootOf returns the id of the A2A task that a delivery is, or is below. It returns 0 if there is none.
func a2aRootOf(d *store.Delivery) uint64 {
	if d.A2ATask != nil {
		return d.Id
	}
	return d.A2ARoot
}

// markA2A marks a new delivery that is an A2A task, or is below one. origin is the task that it inherits from, or nil.
func markA2A(d *store.Delivery, message *store.Message, origin *store.Delivery) {
	if isA2AMessage(message) {
		d.A2ATask = &store.A2ATask{Caller: message.Sender, CorrelationId: message.CorrelationId}
	} else if message.Parent != 0 {
		d.A2ARoot = a2aRootOf(origin)
	}
}

// markQuestions marks the questions among the messages that a task waits for. Saving the waiter then updates the A2A task.
func (t *tx) markQuestions(waiter *store.Delivery, awaited []uint64) {
	root := a2aRootOf(waiter)
	if root == 0 {
		return
	}
	caller := t.deliveries.Get(root).GetA2ATask().GetCaller()
	for _, id := range awaited {
		d := t.deliveries.Get(id + 1)
		if d.GetA2ARoot() == root && d.Recipient == caller && d.Work && !d.IsQuestion && t.messages.Get(id).Deliveries == 1 {
			d = copyDelivery(d)
			d.IsQuestion = true
			t.deliveries.Put(d)
		}
	}
}

// stateOfTask returns an A2A task's state, and the question that it waits on. shown is the question that it had until now.
// An A2A answer does not name its question, so that one stays for as long as it is open.
func (t *tx) stateOfTask(d *store.Delivery, shown uint64) (state store.TaskState, question uint64) {
	switch {
	case hasEnded(d):
		return endedTaskStates[d.State], 0
	case d.Holder == "":
		return taskSubmitted, 0
	case shown != 0 && isOpenQuestion(t.deliveries.Get(shown+1)):
		return taskInputRequired, shown
	case t.openQuestionsOf.Has(d.Id):
		return taskInputRequired, t.openQuestionsOf.First(d.Id).ID - 1
	}
	return taskWorking, 0
}

// updateA2AStatus brings the status of a copied delivery up to date, and reports whether it changed. old is the stored delivery.
func (t *tx) updateA2AStatus(old, d *store.Delivery, revision uint64) bool {
	if d.A2ATask == nil {
		return false
	}
	stored := old.GetA2ATask()
	state, question := t.stateOfTask(d, stored.GetQuestion())
	if stored.GetState() == state && stored.GetQuestion() == question && old.GetNote() == d.Note {
		d.A2ATask = stored
		return false
	}
	d.A2ATask = &store.A2ATask{
		Caller: d.A2ATask.Caller, CorrelationId: d.A2ATask.CorrelationId,
		State: state, Question: question, Revision: revision, ChangedMs: t.root.WallMs,
	}
	t.wake(Topic{kind: topicRecord, id: d.Id})
	return true
}

// updateA2ARoot runs after a delivery has been saved. The A2A task above it may now need input, or no longer need it.
func (t *tx) updateA2ARoot(old, d *store.Delivery, revision uint64) {
	if old == nil || d.A2ARoot == 0 || !d.IsQuestion && old.Suspended == d.Suspended {
		return
	}
	root := t.deliveries.Get(d.A2ARoot)
	if root == nil || hasEnded(root) {
		return
	}
	next := copyDelivery(root)
	if t.updateA2AStatus(root, next, revision) {
		t.deliveries.Put(next)
	}
}

// holdsTaskInContext reports whether a message is an A2A task, and the caller holds one of the same context. That lets
// any worker read the conversation so far.
func (t *tx) holdsTaskInContext(message *store.Message) bool {
	if message.CorrelationId == "" || !isA2AMessage(message) {
		return false
	}
	return t.a2aHeld.Has(heldIn(a2aList(t.swarm, message.Sender, message.To[0], message.CorrelationId, 0), t.actor))
}
