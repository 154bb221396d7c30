package fsm

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/fsm/internal/table"
	"github.com/ruchehq/ruche/internal/store"
)

// A checksum shows only that a snapshot is as it was written. These checks refuse one that lacks a record which
// commands and timers assume to exist. Each check must hold after every entry, or a backup could be saved and never
// restored.

func (m *machine) validate() error {
	if m.root.Limits == nil {
		return errors.New("it is damaged: it has no root, or no limits")
	}
	if a := m.root.Authority; a.GetUnconfirmed() > a.GetServed() || int(a.GetServed()) > len(a.GetRotations()) {
		return errors.New("it is damaged: it lacks a rotation of the CA")
	}
	return cmp.Or(
		validateEach("agent", m.agents, func(a *store.Agent) bool { return m.inboxes.Get(a.Id) != nil }),
		validateEach("request", m.requests, func(r *store.AuthorityRequest) bool {
			return r.Grant != nil && (m.agentByName[name{r.Swarm, r.Agent}] != nil ||
				r.State != requestPending && m.reserved.Get(join(r.Swarm, r.Agent)) != nil)
		}),
		validateEach("lease", m.leases, func(l *store.Lease) bool { return m.swarms.Get(l.Swarm) != nil }),
		validateEach("message", m.messages, m.isValidMessage),
		validateEach("delivery", m.deliveries, m.isValidDelivery),
		validateEach("edge", m.edges, func(e *store.Edge) bool { return m.messages.Get(e.Dependant) != nil }),
		validateEach("claim", m.claims, func(c *store.Claim) bool {
			return c.Fence != 0 && len(c.Resources) > 0 && m.leases.Get(c.LeaseId) != nil
		}),
		validateEach("enrolment", m.enrolments, func(e *store.Enrolment) bool { return e.Serial != 0 }),
		validateEach("sign-in", m.signIns, func(s *store.SignIn) bool { return s.Serial != 0 }),
		// No index lists id 0, so the sweep would try for ever to propagate such a verdict.
		validateEach("verdict", m.verdicts, func(v *store.Verdict) bool { return v.MessageId != 0 }),
		validateEach("receipt", m.receipts, func(r *store.Receipt) bool {
			return operations[r.Outcome.GetOperation()] != nil && canReplay(r.Outcome)
		}),
		validateEach("job", m.jobRecords, func(job *store.Job) bool {
			return job.Serial != 0 && m.serialOfJob.Get(nameOfJob(job)) == job.Serial &&
				(job.Purged == nil || len(job.Purged) == len(counter{}.states))
		}),
		validateEach("waiter", m.waiters, func(w *store.ClaimWaiter) bool { return w.Ticket != 0 }),
		validateEach("cleanup", m.cleanups, func(c *store.Cleanup) bool {
			return c.Turn != 0 && stepOfCleanup(c.Kind) != nil && (c.Kind != cleanupRemoveSwarm || m.swarms.Get(c.Swarm) != nil)
		}),
		validateEach("wait", m.waits, func(w *store.Wait) bool {
			return w.Awaited != 0 && (m.messages.Get(w.Waiter) != nil || m.deliveries.Get(w.Waiter).GetSuspended())
		}),
		validateEach("queue", m.queueSettings, func(q *store.QueueSettings) bool {
			return !slices.Contains(m.throttlesOf(nameOfQueue(q)), nil)
		}),
		validateEach("throttle", m.throttles, func(x *store.Throttle) bool { return x.Serial != 0 }),
		validateEach("window", m.windows, func(w *store.RateWindow) bool { return w.Serial != 0 && len(w.Units) == len(w.StartedNs) }),
		validateEach("schedule", m.schedules, func(s *store.Schedule) bool {
			return s.Serial != 0 && m.swarms.Get(s.Swarm) != nil && proto.Unmarshal(s.Send, &api.SendRequest{}) == nil
		}),
		validateEach("write", m.writes, func(w *store.Write) bool { return w.Revision != 0 }),
		validateEach("upload", m.uploads, func(u *store.Upload) bool {
			_, err := resumeHash(u)
			return u.Serial != 0 && err == nil
		}),
		validateEach("output", m.output, func(c *store.Chunk) bool { return len(c.Data) > 0 && utf8.Valid(c.Data) }),
		validateEach("events", m.eventChunks, isValidEventChunk),
		validateEach("conflict", m.conflicts, func(c *store.Conflict) bool { return m.hasBlobs(c.Swarm, c.Attachments) }),
		validateEach("call", m.calls, func(c *store.Call) bool { return canReplay(c.Outcome) }),
	)
}

func validateEach[K string | uint64, R any](kind string, t *table.Table[K, R], isValid func(*R) bool) error {
	for key, record := range t.All {
		if !isValid(record) {
			return fmt.Errorf("it is damaged: %s %q does not fit the other records", kind, fmt.Sprint(key))
		}
	}
	return nil
}

func (m *machine) isValidMessage(message *store.Message) bool {
	if m.swarms.Get(message.Swarm) == nil || !m.hasBlobs(message.Swarm, message.Attachments) ||
		message.BodyBytes != 0 && m.bodies.Get(message.Id) == nil {
		return false
	}
	for i := range uint64(message.Deliveries) {
		if d := m.deliveries.Get(message.Id + 1 + i); d == nil || d.MessageId != message.Id {
			return false
		}
	}
	return true
}

func (m *machine) isValidDelivery(d *store.Delivery) bool {
	message := m.messages.Get(d.MessageId)
	// Jobs and recipients share indexes, so a delivery with one name for both would be removed from them twice.
	if message == nil || d.Id <= message.Id || d.Id > lastDelivery(message) || d.Job == d.Recipient || d.Recipient == "" {
		return false
	}
	// A parent is older than its children, so a walk up the tree ends.
	if d.Parent >= d.Id || !m.hasBlobs(d.Swarm, d.Attachments) || d.ResultStream != 0 && !utf8.ValidString(m.resultOf(d)) {
		return false
	}
	return d.State != stateAccepted || m.leases.Get(d.LeaseId) != nil && len(d.StampsMs) > stampIndex(stateAccepted)
}

func (m *machine) hasBlobs(swarm string, attachments []*store.Attachment) bool {
	return m.isRemoving(swarm) ||
		!slices.ContainsFunc(attachments, func(a *store.Attachment) bool { return m.blobs.Get(join(swarm, a.Digest)) == nil })
}

// canReplay reports whether an outcome can be decoded. It accepts an unknown operation, since no command can match it.
func canReplay(outcome *store.Outcome) bool {
	if outcome.GetRefused() {
		return proto.Unmarshal(outcome.Reply, &api.Error{}) == nil
	}
	op := operations[outcome.GetOperation()]
	return op == nil || proto.Unmarshal(outcome.Reply, op.response.New().Interface()) == nil
}
