package fsm

import (
	"testing"
	"time"
)

// The general histories rarely have much to search, or a content that several records share. These do little else.

const (
	someCaller = "(a|b|b|c)"
	somePeriod = "(||sinceTime=2030-01-01T00:00:0(2|4|8)Z) (||untilTime=2030-01-01T00:00:(08|12|20)Z)"
	someResult = "result=(x|y|r*1100) " + "(|attachments=" + someFile + ")"
	someKey    = "(key=k1 parent=$k1|key=k2 parent=$k2)"
)

// archiveCalls are picked with equal chances, so some are listed twice.
var archiveCalls = []string{
	someCaller + " Send to=(b|c|[b c]|queue:q|queue:q|[queue:q c]) body=(x|y|z*1100) (|" + someJob + ") (|correlationId=c) " + someFiles,
	someCaller + " Send to=queue:q maxAttempts=2 backoff=0s (||parentFence=$fence) (|attachments=" + someFile + ")",
	someCaller + " Take (queue=q|queue=q|limit=2) (|ttl=2s)",
	someCaller + " (Take queue=q|Mark deliveryIds=$delivery state=acknowledged)",
	someCaller + " Finish " + heldTask + "outcome=(completed|failed|dead) " + someResult,
	someCaller + " Finish " + heldTask + "outcome=(retry|handed_back|suspended waitTimeout=2s|failed " + someResult + ")",
	someCaller + " AppendOutput " + recipes["AppendOutput"].fields,
	someCaller + " UploadAttachment " + recipes["UploadAttachment"].fields,
	someCaller + " (UploadAttachment data=x last=true|CancelUpload uploadId=$upload)",
	someCaller + " (Put " + someKey + " value=(x|y)|Put " + someKey + " value=z|Delete " + someKey + ")",
	"a (Cancel deliveryId=$delivery|Requeue queue=q|Requeue queue=q|Purge (queue=q|job=j|key=k1)|" +
		"ResolveConflict conflictId=$conflict resolution=keep)",
	"(a|b|c|operator) SearchMessages (|agent=" + someAgent + " (|otherAgent=b)) (||job=j|queue=q|correlationId=c) " + somePeriod +
		" (||text=(X|rr|z)) (|limit=1)",
	"(a|b|c|operator) SearchMessages state=(pending|accepted|acknowledged|completed|failed|dead|cancelled|suspended)" +
		" (||queue=q|agent=b) (|limit=1)",
	"(a|b|c) SearchWrites " + recipes["SearchWrites"].fields + " " + somePeriod,
}

func TestArchiveHistories(t *testing.T) {
	runArchiveHistories(t, 4)
}

// runArchiveHistories returns how often each operation succeeded.
func runArchiveHistories(t *testing.T, seeds uint64) map[string]int {
	return runFocused(t, seeds, func(h *history, seed uint64, pick func(n int) int) {
		h.addAgents("grants=[{action=send pattern=*} {action=take pattern=*} {action=read pattern=key:k1}]", "c")
		if seed%4 >= 2 {
			h.must("operator SetLimits limits={retention=8s}")
		}
		h.putTwinOnDisk()
		h.startModel()
		for range focusedSteps {
			h.archiveStep(pick)
			h.check(pick)
		}
		h.succeeded["a search with matches"] += h.model.searchesWithMatches
		h.call(h.parse("operator RemoveSwarm name=default confirm=default").attempt)
		h.drain()
		h.model.checkState()
		used := h.m.usage[defaultSwarm]
		h.model.require(used.history == 0, "a removed swarm still uses %+v", used)
	})
}

func (h *history) archiveStep(pick func(n int) int) {
	switch n := pick(100); {
	case n < 10:
		h.advanceSeconds(pick)
	case n < 11:
		h.log.Logf("set the wall clock back")
		h.wall = h.wall.Add(-3 * time.Second)
	case n < 15:
		h.restartTwin()
	default:
		h.callOneOf(archiveCalls, pick)
	}
}
