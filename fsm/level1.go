package fsm

import (
	"strings"
	"time"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/fsm/internal/eventlog"
	"github.com/ruchehq/ruche/fsm/internal/table"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
)

// At feature level 1, a cluster may have nodes of the first release, and may be rolled back to it. So every entry must
// leave exactly the state that it leaves in that release, bugs included. The files named level1 hold that behaviour,
// and the upgrade to level 2. TestLevel1LogsReplayToTheSameState checks them.

func newLevel1Rules() rules {
	handlers := map[string]*operation{}
	for _, op := range []*operation{
		command((*tx).cancelAtLevel1, spec{}), command((*tx).requeueAtLevel1, spec{}),
		command((*tx).removeSwarmAtLevel1, spec{}), command((*tx).setClusterLimits, spec{}), read((*tx).getAtLevel1, spec{}),
	} {
		handlers[op.name] = op
	}
	return rules{
		handlers: handlers,
		admit:    admitAtLevel1,
		// Nothing is refused or deferred for its cost, so every cleanup ends within its command.
		budget:      func(*tx) int { return table.NoLimit },
		entryBudget: table.NoLimit,
		softLimit:   table.NoLimit,
		// There is one clock.
		calendarAt: func(m *machine, now Time) int64 { return max(m.root.ClockNs, int64(now.Clock)) },
		beginEpoch: func(*machine) {},
		timers:     level1Timers(),
		makeRoom:   (*tx).makeRoomAtLevel1,
		// Jobs have no records. To keep a step for as long as a receipt, its finish time is set that far ahead.
		beforeSend: func(t *tx, message *store.Message) *api.Error {
			if message.Step != "" {
				message.FinishedNs = t.root.ClockNs + t.root.Limits.ReceiptRetentionNs
			}
			return nil
		},
		followedUp: func(*tx, *api.SendRequest) *store.Delivery { return nil },
		trackJob:   func(*tx, name) {},
		checkClaim: (*tx).checkClaimAtLevel1,
		// Every name with no extension is taken for a folder.
		namesFile: func(string) bool { return false },
		// Only its author and reviewers see a late result.
		isSenderOf:       func(*tx, uint64) bool { return false },
		checkpointAuthor: func(*tx) string { return "" },
		checkOutcome:     checkOutcomeAtLevel1,
		isolate:          func(*tx, *store.Delivery) int { return 0 },
		checkQuota:       (*tx).checkQuotaAtLevel1,
		trimEvents:       func(t *tx, log *eventlog.Log) { log.Trim(t.limits().EventBytes) },
		maxInlineBody:    table.NoLimit,
		recordWrite:      func(*tx, write, uint64, *store.Entry) {},
		watchWall:        func(*machine) {},
		conflictNotKept:  func(_, full *api.Error) *api.Error { return full },
	}
}

// level2Fields are the fields and enum values of level 1's requests that the first release does not know.
var level2Fields = map[protoreflect.FullName]bool{
	"ruche.v1.CommitRequest.submission":          true,
	"ruche.v1.DeleteRequest.discard_on_conflict": true,
	"ruche.v1.EnrolRequest.ephemeral":            true,
	"ruche.v1.ListDeliveriesRequest.as_counted":  true,
	"ruche.v1.OUTCOME_DEAD":                      true,
	"ruche.v1.PutRequest.discard_on_conflict":    true,
	"ruche.v1.RemoveSwarmRequest.confirm":        true,
	"ruche.v1.RequeueRequest.page_token":         true,
	"ruche.v1.RequeueRequest.states":             true,
	"ruche.v1.Resource.file":                     true,
	"ruche.v1.Resource.ignore_case":              true,
	"ruche.v1.RevokeAgentRequest.remove":         true,
	"ruche.v1.SetLimitsRequest.follow_cluster":   true,

	"ruche.v1.FinishRequest.attachments":   true,
	"ruche.v1.GetRequest.revision":         true,
	"ruche.v1.Limits.history_bytes":        true,
	"ruche.v1.SendRequest.attachments":     true,
	"ruche.v1.VerifyReplicasRequest.index": true,

	"ruche.v1.FinishRequest.usage":        true,
	"ruche.v1.FinishRequest.wait_for":     true,
	"ruche.v1.FinishRequest.wait_timeout": true,
	"ruche.v1.ListJobsRequest.paused":     true,
	"ruche.v1.OUTCOME_SUSPENDED":          true,
	"ruche.v1.ProgressRequest.memo":       true,
	"ruche.v1.ProgressRequest.usage":      true,
	"ruche.v1.SendRequest.after_policy":   true,
	"ruche.v1.SendRequest.cost":           true,
	"ruche.v1.SendRequest.fairness_key":   true,
	"ruche.v1.SendRequest.headers":        true,
	"ruche.v1.SendRequest.parent_fence":   true,
	"ruche.v1.SendRequest.run_time":       true,
	"ruche.v1.SendRequest.with_inputs":    true,
	"ruche.v1.TakeRequest.queues":         true,
	"ruche.v1.Workload.queues":            true,
	"ruche.v1.Workload.schedules":         true,
	"ruche.v1.Workload.throttles":         true,
	"ruche.v1.DELIVERY_STATE_SUSPENDED":   true,
}

// admitAtLevel1 keeps out of the log what the first release would apply in another way.
func admitAtLevel1(r *Request) *api.Error {
	switch {
	case r.needs != "":
		return needsLevel(r.Operation+" with "+r.needs, 2)
	case r.Operation == "SetLimits" && r.message.GetMeta().GetSwarm() != "":
		return needsLevel("setting the limits of one swarm", 2)
	}
	return nil
}

// getAtLevel1 refuses a revision, since earlier values are not yet kept and would seem never to have existed.
func (t *tx) getAtLevel1(req *api.GetRequest) (*api.GetResponse, *api.Error) {
	if req.Revision != 0 {
		return nil, needsLevel("Get with revision", 2)
	}
	return t.get(req)
}

func checkOutcomeAtLevel1(req *api.FinishRequest) *api.Error {
	if req.Outcome == api.Outcome_OUTCOME_HANDED_BACK && (req.Result != "" || req.RetryAfter != nil) {
		return refuse.Invalid("a hand-back with a pause or a reason needs feature level 2; leave them out, or run: ruche admin upgrade")
	}
	return checkOutcome(req)
}

// leaveLevel1 takes the state to level 2. The calendar clock starts from the cluster clock, so every stored time stays true.
func (t *tx) leaveLevel1() {
	setRoot(t, &t.root.CalendarOriginNs, t.root.WallMs*int64(time.Millisecond)-t.root.ClockNs)
	setRoot(t, &t.root.Limits, upgradedLimits(t.root.Limits))
	if t.jobs.nameAtOrAfter("", "") != "" {
		t.postpone(&store.Cleanup{Kind: cleanupRecordJobs, Swarm: allSwarms})
	}
	t.beginWatchingWall()
}

// allSwarms stands in for the swarm of a cleanup that covers all swarms.
const allSwarms = "*"

// recordNextJob creates the record of one job from level 1. If the job had finished, its retention period starts again.
func (t *tx) recordNextJob(c *store.Cleanup) (done bool) {
	joined := t.jobs.nameAtOrAfter("", c.NextName)
	if joined == "" {
		return true
	}
	c.NextName = joined + separator
	swarm, local, _ := strings.Cut(joined, separator)
	if job := (name{swarm, local}); !t.isDropping(job) && !t.isRemoving(swarm) {
		t.trackJob(job)
	}
	return false
}

// maxSelected bounds the deliveries that one Cancel or Requeue touches.
const maxSelected = 10_000

func (t *tx) cancelAtLevel1(req *api.CancelRequest) (*api.CancelResponse, *api.Error) {
	if err := t.checkSize("the reason", req.Reason); err != nil {
		return nil, err
	}
	selected, more, err := t.selectAtLevel1(req, t.unfinished, func(d *store.Delivery) bool { return !isFinished(d) })
	for _, d := range selected {
		t.endDelivery(d, stateCancelled, withReason(t.actor+" cancelled it", req.Reason))
	}
	t.propagateNow()
	return &api.CancelResponse{Cancelled: uint32(len(selected)), More: more}, err
}

func (t *tx) requeueAtLevel1(req *api.RequeueRequest) (*api.RequeueResponse, *api.Error) {
	selected, more, err := t.selectAtLevel1(req, t.inState[stateDead], func(d *store.Delivery) bool { return d.State == stateDead })
	for _, d := range selected {
		t.runAgain(d, &requeuePass{cause: t.actor + " requeued it"})
	}
	return &api.RequeueResponse{Requeued: uint32(len(selected)), More: more}, err
}

// selectAtLevel1 returns the wanted deliveries that a selector names. owned must be an index of exactly the wanted ones, by queue
// and by job.
func (t *tx) selectAtLevel1(
	s selector, owned *table.Index[name], wanted func(*store.Delivery) bool,
) (picked []*store.Delivery, more bool, err *api.Error) {
	if err := checkSelector(s); err != nil {
		return nil, false, err
	}
	add := func(d *store.Delivery) bool {
		if !wanted(d) {
			return true
		}
		more = len(picked) == maxSelected
		if !more {
			picked = append(picked, d)
		}
		return !more
	}
	if s.GetJob() == "" && s.GetQueue() == "" {
		_, err = t.eachSelected(s, add)
	} else if owner, refusal := t.findOwner(s); refusal != nil {
		err = refusal
	} else {
		owned.Ascend(owner, 0, func(r table.Item) bool { return add(t.deliveries.Get(r.ID)) })
	}
	if err != nil {
		return nil, false, err
	}
	return picked, more, nil
}

func (t *tx) removeSwarmAtLevel1(req *api.RemoveSwarmRequest) (*api.RemoveSwarmResponse, *api.Error) {
	swarm, err := t.findSwarm(req.Name)
	if err != nil {
		return nil, err
	}
	if !isScratch(swarm.Name) {
		return nil, refuse.Invalid("%s is no scratch swarm; to remove it, first run: ruche admin upgrade", swarm.Name)
	}
	t.eraseScratch(swarm, 0)
	return &api.RemoveSwarmResponse{}, nil
}
