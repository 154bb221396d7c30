package fsm

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
)

// checkQuota refuses a transaction that grew the swarm past a limit. One that added nothing always passes.
func (t *tx) checkQuota(before usage) *api.Error {
	return t.rules().checkQuota(t, before)
}

// checkQuotas leaves out the results that this transaction stored, so that work can always be finished.
func (t *tx) checkQuotas(before usage) *api.Error {
	return cmp.Or(
		t.checkStateQuota(before.state, t.usage[t.swarm].state-t.resultBytes,
			"finish or cancel work, delete keys, resolve conflicts, or ask an operator to raise stateBytes"),
		t.checkHistoryQuota(before),
	)
}

// quotaOf lowers a limit for a scratch swarm.
func (t *tx) quotaOf(limit uint64) uint64 {
	if isScratch(t.swarm) {
		return min(limit, scratchBytes)
	}
	return limit
}

func (t *tx) reserveOf(quota uint64) uint64 {
	return max(quota/8, 2*t.limits().BodyBytes)
}

// checkStateQuota lets a transaction that only finishes work use a reserve beyond the quota.
func (t *tx) checkStateQuota(usedBefore, used int64, remedy string) *api.Error {
	quota := t.quotaOf(t.limits().StateBytes)
	limit := quota
	if !t.addsData {
		limit += t.reserveOf(quota)
	}
	if used <= usedBefore || used <= int64(limit) {
		return nil
	}
	return refuse.With(api.ReasonQuotaExceeded, "swarm %s uses %d of its %d bytes, and this needs %d more; %s",
		t.swarm, usedBefore, quota, used-usedBefore, remedy)
}

// checkHistoryQuota refuses new data that is live too, since that will be history once it has finished. A conflict that
// a refused command leaves may use a reserve, so that a late result is kept, but cannot add to the history for ever.
func (t *tx) checkHistoryQuota(before usage) *api.Error {
	used, quota := t.usage[t.swarm], t.quotaOf(t.limits().HistoryBytes)
	limit := quota
	switch {
	case t.addsData:
	case len(t.pendingConflicts) > 0:
		limit += t.reserveOf(quota)
	default:
		return nil
	}
	if used.history <= int64(limit) || used.state+used.history <= before.state+before.history {
		return nil
	}
	return refuse.With(api.ReasonQuotaExceeded, "the history of swarm %s has no room: it uses %d of its %d bytes; "+
		"purge finished jobs, queues or keys, or ask an operator to shorten retention or raise historyBytes", t.swarm, before.history, quota)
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
		*api.SetScheduleRequest, *api.AppendOutputRequest, *api.UploadAttachmentRequest:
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
