package fsm

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/fsm/internal/table"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
)

// recordBytes is the logical size of a record apart from its texts. Logical
// sizes decide results, so they must not depend on an encoding or a platform.
const recordBytes = 128

// reservedBytes is the logical size of a reserved name, apart from the name itself.
const reservedBytes = 32

// usage is what a swarm counts against its limits, in logical bytes.
type usage struct {
	state, receipts int64
}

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
// histories, notes, causes, bookings and usage are not counted: each is bounded by something that is, and taking work or
// revoking an agent must succeed even at the quota.
func (m *machine) initQuotas() {
	state := func(swarm string, bytes int64) {
		used := m.usage[swarm]
		used.state += bytes
		m.setUsage(swarm, used)
	}
	trackSize(m.swarms.OnChange, state, func(s *store.Swarm) (string, int64) { return s.Name, int64(len(s.Record)) })
	trackSize(m.agents.OnChange, state, func(a *store.Agent) (string, int64) {
		size := sizeOf(a.Name) + sizeOf(a.Groups...)
		for _, grant := range a.Grants {
			size += sizeOf(grant.Pattern)
		}
		return a.Swarm, size
	})
	trackSize(m.requests.OnChange, state, func(r *store.AuthorityRequest) (string, int64) {
		return r.Swarm, sizeOf(r.Grant.GetPattern(), r.Reason)
	})
	trackSize(m.reserved.OnChange, state, func(r *store.ReservedName) (string, int64) {
		return r.Swarm, int64(reservedBytes + len(r.Name))
	})
	trackSize(m.jobRecords.OnChange, state, func(job *store.Job) (string, int64) {
		return job.Swarm, sizeOf(job.Submissions...) + int64(len(job.Name)+recordBytes*len(job.Budget))
	})
	// A message is measured only when it is added or removed. Its size never changes, and it can have thousands of addresses.
	arrivals := func(hook func(old, next *store.Message)) {
		m.messages.OnChange(func(old, next *store.Message) {
			if old == nil || next == nil {
				hook(old, next)
			}
		})
	}
	trackSize(arrivals, state, func(msg *store.Message) (string, int64) {
		return msg.Swarm, sizeOf(msg.Subject, msg.Body, msg.ContentType, msg.SenderInstance, msg.Job, msg.Step, msg.CorrelationId) +
			sizeOf(msg.To...) + 8*int64(len(msg.After)) + headerBytes(msg.Headers)
	})
	trackSize(m.deliveries.OnChange, state, func(d *store.Delivery) (string, int64) {
		if !isResultCounted(d) {
			return d.Swarm, sizeOf(d.Recipient, d.FairnessKey) + 8*int64(len(d.Inputs))
		}
		return d.Swarm, sizeOf(d.Recipient, d.FairnessKey, d.Result, d.Checkpoint) + 8*int64(len(d.Inputs))
	})
	trackSize(m.edges.OnChange, state, func(e *store.Edge) (string, int64) { return e.Swarm, sizeOf() })
	trackSize(m.waits.OnChange, state, func(w *store.Wait) (string, int64) { return w.Swarm, sizeOf() })
	trackSize(m.memos.OnChange, state, func(memo *store.Memo) (string, int64) { return memo.Swarm, sizeOf(memo.Name, memo.Value) })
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
	trackSize(m.tombstones.OnChange, state, func(t *store.Tombstone) (string, int64) { return t.Swarm, sizeOf(t.Key) })
	trackSize(m.conflicts.OnChange, state, func(c *store.Conflict) (string, int64) { return c.Swarm, sizeOf(c.Key, c.Proposed) })

	trackSize(m.receipts.OnChange, func(swarm string, bytes int64) {
		used := m.usage[swarm]
		used.receipts += bytes
		m.setUsage(swarm, used)
	}, func(r *store.Receipt) (string, int64) { return r.Swarm, outcomeSize(r.Outcome) + int64(len(r.Key)) })

	calls := func(_ string, bytes int64) { m.callBytes += bytes }
	trackSize(m.clients.OnChange, calls, func(c *store.Client) (string, int64) { return "", sizeOf(c.Name) + 8*int64(len(c.Open)) })
	trackSize(m.calls.OnChange, calls, func(c *store.Call) (string, int64) { return "", outcomeSize(c.Outcome) })
}

// isResultCounted is false if a delivery's Result holds only the cause of its end, which the cluster wrote.
func isResultCounted(d *store.Delivery) bool {
	return d.State != stateCancelled && d.State != stateExpired
}

// setUsage deletes an entry that is zero, so that nothing is left of a removed swarm.
func (m *machine) setUsage(swarm string, used usage) {
	m.retention.changed[swarm] = true
	m.usage[swarm] = used
	if used == (usage{}) {
		delete(m.usage, swarm)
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

// checkQuota refuses a transaction that grew the swarm past its limit. One that only finishes work may also use a
// reserve, and one that added nothing always passes.
func (t *tx) checkQuota(usedBefore int64) *api.Error {
	limits, used := t.limits(), t.rules().usedForQuota(t)
	quota := limits.StateBytes
	if isScratch(t.swarm) {
		quota = min(quota, scratchBytes)
	}
	limit := quota
	if !t.addsData {
		limit += max(quota/8, 2*limits.BodyBytes)
	}
	if used <= usedBefore || used <= int64(limit) {
		return nil
	}
	return refuse.With(api.ReasonQuotaExceeded,
		"swarm %s uses %d of its %d bytes, and this needs %d more; "+
			"purge finished jobs and queues, cancel work, delete keys, resolve conflicts, or ask an operator to raise stateBytes",
		t.swarm, usedBefore, quota, used-usedBefore)
}

// usedWithoutResults leaves out the results that this transaction stored, so that work can always be finished.
func (t *tx) usedWithoutResults() int64 {
	return t.usage[t.swarm].state - t.resultBytes
}

// smallWriteBytes is how much a command may store even when the nodes are short of disk or memory.
const smallWriteBytes = 4 << 10

func (m *machine) AddsData(r *Request) bool {
	t := m.beginRequest(r)
	return addsData(r.message) && t.authenticate(r.credential) == nil && !t.mayHaveRun()
}

// addsData is false for commands that store little, so that work can still be taken, finished and purged.
func addsData(message request) bool {
	switch req := message.(type) {
	case *api.SendRequest, *api.PutRequest, *api.RequestAuthorityRequest, *api.AddAgentRequest, *api.ApplyWorkloadRequest,
		*api.SetScheduleRequest:
		return true
	case *api.ProgressRequest:
		return req.GetCheckpoint() != "" || len(req.Memo.GetValue()) > smallWriteBytes
	case *api.FinishRequest, *api.ClaimRequest, *api.ResolveConflictRequest:
		return proto.Size(req) > smallWriteBytes
	case *api.CommitRequest:
		return slices.ContainsFunc(req.Steps, func(s *api.Step) bool { return addsData(requestOf(s)) })
	}
	return false
}
