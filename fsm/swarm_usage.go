package fsm

import (
	"cmp"

	"github.com/ruchehq/ruche/fsm/internal/table"
	"github.com/ruchehq/ruche/internal/store"
)

// recordBytes is the logical size of a record apart from its texts. Logical
// sizes decide results, so they must not depend on an encoding or a platform.
const recordBytes = 128

// reservedBytes is the logical size of a reserved name, apart from the name itself.
const reservedBytes = 32

// usage is what a swarm counts against its limits, in logical bytes. state is in memory, and the other two are in the archive.
type usage struct {
	state, history, receipts int64
}

// These are the sums of archivedUsage.
const (
	historySum = iota
	receiptsSum
)

func sizeOf(texts ...string) int64 {
	size := recordBytes
	for _, text := range texts {
		size += len(text)
	}
	return int64(size)
}

func outcomeSize(outcome *store.Outcome) int64 {
	records := 1 + len(outcome.GetLost())
	if outcome.GetRefused() {
		// The error message counts as one more record, whatever its length, since builds may word it differently.
		records++
	}
	return int64(recordBytes*records + len(outcome.GetReply()))
}

// initQuotas adds the hooks that count each swarm's usage. Leases, waiting claims, cleanups, inboxes, losses, attempt
// histories, notes, causes, bookings and usage are not counted: each is bounded by something that is, and taking work or revoking an
// agent must succeed even at the quota.
func (m *machine) initQuotas() {
	m.archivedUsage = table.NewTally(m.archive, spaceUsage, itself)
	state := func(swarm string, bytes int64) { m.addToUsage(swarm, usage{state: bytes}) }
	trackSize(m.swarms.OnChange, state, func(s *store.Swarm) (string, int64) { return s.Name, int64(len(s.Record)) })
	trackSize(m.agents.OnChange, state, func(a *store.Agent) (string, int64) {
		size := sizeOf(a.Name) + sizeOf(a.Groups...)
		for _, grant := range a.Grants {
			size += sizeOf(grant.Pattern)
		}
		return a.Swarm, size
	})
	trackTiered(m, m.requests, func(r *store.AuthorityRequest) (string, int64) {
		return r.Swarm, sizeOf(r.Grant.GetPattern(), r.Reason)
	})
	trackTiered(m, m.reserved, func(r *store.ReservedName) (string, int64) {
		return r.Swarm, int64(reservedBytes + len(r.Name))
	})
	trackTiered(m, m.jobRecords, func(job *store.Job) (string, int64) {
		return job.Swarm, sizeOf(job.Submissions...) + int64(len(job.Name)+recordBytes*len(job.Budget)) + headerBytes(job.Trace)
	})
	// A message is measured only when it is added, moved or removed. Its size never changes, and it can have thousands of addresses.
	measureMessage := tieredSizeHook(m, m.messages, func(msg *store.Message) (string, int64) {
		return msg.Swarm, sizeOf(msg.Subject, msg.Body, msg.ContentType, msg.SenderInstance, msg.Job, msg.Step, msg.CorrelationId) +
			sizeOf(msg.To...) + 8*int64(len(msg.After)) + headerBytes(msg.Headers) + attachmentBytes(msg.Attachments)
	})
	m.messages.OnChange(func(old, next *store.Message) {
		if old == nil || next == nil || m.messages.IsArchived(old) != m.messages.IsArchived(next) {
			measureMessage(old, next)
		}
	})
	trackTiered(m, m.deliveries, func(d *store.Delivery) (string, int64) {
		size := sizeOf(d.Recipient, d.FairnessKey, d.A2ATask.GetCorrelationId(), d.AnswerId) + 8*int64(len(d.Inputs))
		if isResultCounted(d) {
			size += int64(len(d.Result)+len(d.Checkpoint)) + attachmentBytes(d.Attachments)
		}
		return d.Swarm, size
	})
	trackSize(m.edges.OnChange, state, func(e *store.Edge) (string, int64) { return e.Swarm, sizeOf() })
	trackSize(m.waits.OnChange, state, func(w *store.Wait) (string, int64) { return w.Swarm, sizeOf() })
	trackTiered(m, m.memos, func(memo *store.Memo) (string, int64) { return memo.Swarm, sizeOf(memo.Name, memo.Value) })
	trackSize(m.throttles.OnChange, state, func(x *store.Throttle) (string, int64) { return x.Swarm, sizeOf(x.Name) })
	trackSize(m.windows.OnChange, state, func(w *store.RateWindow) (string, int64) {
		return w.Swarm, sizeOf(w.Throttle, w.Key) + 16*int64(len(w.Units))
	})
	trackSize(m.queueSettings.OnChange, state, func(q *store.QueueSettings) (string, int64) { return q.Swarm, sizeOf(q.Name) })
	trackSize(m.schedules.OnChange, state, func(s *store.Schedule) (string, int64) {
		return s.Swarm, sizeOf(s.Name, s.Cron, s.TimeZone) + int64(len(s.Send))
	})
	trackSize(m.claims.OnChange, state, func(c *store.Claim) (string, int64) {
		size := sizeOf(c.Reason)
		for _, r := range c.Resources {
			size += sizeOf(r.Resource)
		}
		return c.Swarm, size
	})
	trackSize(m.entries.OnChange, state, func(e *store.Entry) (string, int64) { return e.Swarm, sizeOf(e.Key, e.Value) })
	trackTiered(m, m.tombstones, func(t *store.Tombstone) (string, int64) { return t.Swarm, sizeOf(t.Key) })
	trackTiered(m, m.conflicts, func(c *store.Conflict) (string, int64) {
		return c.Swarm, sizeOf(c.Key, c.Proposed) + attachmentBytes(c.Attachments)
	})
	trackTiered(m, m.bodies, func(body *store.Body) (string, int64) { return body.Swarm, int64(len(body.Text)) })
	trackTiered(m, m.writes, func(w *store.Write) (string, int64) { return w.Swarm, sizeOf(w.Key, w.Value) })
	trackTiered(m, m.uploads, func(u *store.Upload) (string, int64) { return u.Swarm, 2 * recordBytes })
	trackTiered(m, m.blobs, func(b *store.Blob) (string, int64) { return b.Swarm, sizeOf(b.Digest) })
	for _, chunks := range []*table.Table[string, store.Chunk]{m.output, m.uploaded} {
		trackTiered(m, chunks, func(c *store.Chunk) (string, int64) { return c.Swarm, recordBytes + int64(len(c.Data)) })
	}

	receipts := func(swarm string, bytes int64) { m.addToUsage(swarm, usage{receipts: bytes}) }
	trackSize(m.receipts.OnChange, receipts, func(r *store.Receipt) (string, int64) {
		return r.Swarm, outcomeSize(r.Outcome) + int64(len(r.Key))
	})

	calls := func(_ string, bytes int64) { m.callBytes += bytes }
	trackSize(m.clients.OnChange, calls, func(c *store.Client) (string, int64) { return "", sizeOf(c.Name) + 8*int64(len(c.Open)) })
	trackSize(m.calls.OnChange, calls, func(c *store.Call) (string, int64) { return "", outcomeSize(c.Outcome) })
}

// isResultCounted is false if a delivery's Result holds only the cause of its end, which the cluster wrote.
func isResultCounted(d *store.Delivery) bool {
	return d.State != stateCancelled && d.State != stateExpired
}

// addToUsage deletes an entry that is zero, so that nothing is left of a removed swarm.
func (m *machine) addToUsage(swarm string, added usage) {
	if added.history != 0 || added.receipts != 0 {
		m.archivedUsage.Add(swarm, historySum, added.history)
		m.archivedUsage.Add(swarm, receiptsSum, added.receipts)
	}
	used := m.usage[swarm]
	used = usage{used.state + added.state, used.history + added.history, used.receipts + added.receipts}
	m.retention.changed[swarm] = true
	m.usage[swarm] = used
	if used == (usage{}) {
		delete(m.usage, swarm)
	}
}

// loadArchivedUsage takes in the usage of the records that a snapshot left out.
func (m *machine) loadArchivedUsage() {
	for swarm := m.archivedUsage.NameAtOrAfter("", ""); swarm != ""; swarm = m.archivedUsage.NameAtOrAfter("", swarm+separator) {
		sums := m.archivedUsage.Get(swarm)
		m.usage[swarm] = usage{m.usage[swarm].state, sums[historySum], sums[receiptsSum]}
		m.retention.changed[swarm] = true
	}
}

// trackTiered counts a table's records as state while they are in memory, and as history once they are in the archive.
func trackTiered[K cmp.Ordered, R any](m *machine, t *table.Table[K, R], measure func(*R) (string, int64)) {
	t.OnChange(tieredSizeHook(m, t, measure))
}

func tieredSizeHook[K cmp.Ordered, R any](m *machine, t *table.Table[K, R], measure func(*R) (string, int64)) table.Hook[R] {
	return func(old, next *R) {
		var (
			swarm string
			added usage
		)
		count := func(record *R, sign int64) {
			if record == nil {
				return
			}
			var size int64
			swarm, size = measure(record)
			if t.IsArchived(record) {
				added.history += sign * size
			} else {
				added.state += sign * size
			}
		}
		count(old, -1)
		count(next, 1)
		if added != (usage{}) {
			m.addToUsage(swarm, added)
		}
	}
}

func trackSize[R any](onChange func(table.Hook[R]), charge func(string, int64), measure func(*R) (string, int64)) {
	onChange(func(old, next *R) {
		var (
			swarm         string
			before, after int64
		)
		if old != nil {
			swarm, before = measure(old)
		}
		if next != nil {
			swarm, after = measure(next)
		}
		if after != before {
			charge(swarm, after-before)
		}
	})
}
