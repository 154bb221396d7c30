package fsm

// Topic is something that a request can wait for.
type Topic struct {
	kind topicKind
	name name
	id   uint64
}

type topicKind uint8

const (
	// An agent's inbox has grown.
	topicInbox topicKind = iota
	// An agent or a queue has work to take.
	topicWork
	// An agent's grants have changed, or it has been revoked.
	topicAuthority
	// A delivery has changed, or a lease or a claim has ended. Their ids are all revisions.
	topicRecord
	// One of a job's deliveries has ended.
	topicJob
	// A swarm's verdicts have all propagated.
	topicVerdicts
	// A swarm has a new event.
	topicEvents
	// A waiting claim has left the queue. The id is its ticket.
	topicWaiter
	// Someone has begun to wait for one of an agent's claims.
	topicWaitedFor
	// A lease may have room for more work.
	topicCapacity
	// A lease holds no work any more.
	topicIdle
	// One of an agent's or a queue's suspects has changed, and some are ready.
	topicSuspects
	// A pause or a throttle may have stopped holding up a queue's work.
	topicFlow
	// One attempt at a command has its outcome. The id is the call's sequence, or 0 for an idempotency key.
	topicOutcome
)

func (m *machine) WakeLimit(topic Topic) (int, bool) {
	if topic.kind == topicWork {
		return m.supplyOf(topic.name), true
	}
	if topic.kind == topicCapacity {
		return m.spareCapacity(topic.id), true
	}
	return 0, false
}

func (m *machine) wake(topic Topic) {
	if !m.noReplies {
		m.topics = append(m.topics, topic)
	}
}

// wait records that the request found nothing, and what to wake it for. It also wakes if the caller's grants or lease change.
func (t *tx) wait(topics ...Topic) {
	t.waitOn = topics
	if t.agent != nil {
		t.waitOn = append(t.waitOn, Topic{kind: topicAuthority, id: t.agent.Id})
	}
	if t.lease != nil {
		t.waitOn = append(t.waitOn, Topic{kind: topicRecord, id: t.lease.Id})
	}
}

// outcomeTopic returns the topic that the attempts at this command share. A retry can wait beside an earlier attempt whose
// connection broke unnoticed. If that one takes a task, the retry must get it at once, and not at the end of its wait.
func (t *tx) outcomeTopic() (topic Topic, repeatable bool) {
	id, sequence := t.meta.GetIdempotencyKey(), uint64(0)
	if id == "" {
		id, sequence = t.meta.GetCall().GetClient(), t.meta.GetCall().GetSequence()
	}
	return Topic{kind: topicOutcome, name: name{t.swarm, t.actor + separator + id}, id: sequence}, id != ""
}
