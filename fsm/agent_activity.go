package fsm

import (
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/fsm/internal/table"
	"github.com/ruchehq/ruche/internal/store"
	"github.com/ruchehq/ruche/internal/wire"
)

func (t *tx) listAgents(req *api.ListAgentsRequest) (*api.ListAgentsResponse, *api.Error) {
	response, page, prefix := &api.ListAgentsResponse{}, t.page(req.Limit), wire.Fold(req.Prefix)
	visit := func(agent *store.Agent) bool {
		if agent.Swarm != t.swarm || !strings.HasPrefix(agent.Name, prefix) {
			return false
		}
		var shown *api.Agent
		active := t.activityOf(name{t.swarm, agent.Name})
		if req.StalledFor == nil || active.work > 0 && active.stalled >= req.StalledFor.AsDuration() {
			shown = t.showAgent(agent)
			shown.Lease, shown.Activity = t.withStall(shown.Lease), t.showActivity(agent.Name, active)
		}
		return addToPage(page, &response.Agents, agent.Name, shown)
	}
	if from := max(prefix, req.PageToken); req.Group != "" {
		t.eachMember(wire.Fold(strings.TrimPrefix(req.Group, typeGroup)), from, visit)
	} else {
		t.agents.Ascend(join(t.swarm, from), visit)
	}
	response.NextPageToken = page.next
	return response, nil
}

// activity sums up what an agent holds under all its leases.
type activity struct {
	work, claims int
	progressMs   int64
	stalled      time.Duration
}

func (t *tx) activityOf(agent name) activity {
	active := activity{work: t.workOf.Count(agent), claims: t.claimsOf.Count(agent)}
	if latest := t.progressOf.First(agent); latest.ID != 0 {
		active.progressMs = int64(^latest.Rank)
	}
	if active.work > 0 {
		active.stalled = time.Duration(max(t.root.WallMs-int64(t.workByProgress.First(agent).Rank), 0)) * time.Millisecond
	}
	return active
}

// lastProgress returns when accepted work was taken or last reported progress, whichever is later.
func lastProgress(d *store.Delivery) int64 {
	if len(d.StampsMs) <= stampIndex(stateAccepted) {
		// Restore refuses such a record, but only after it has been indexed.
		return 0
	}
	return max(d.StampsMs[stampIndex(stateAccepted)], d.ProgressMs)
}

// stalledUnder returns the longest time that any task of a lease has gone without progress. It checks each task, so
// that a worker's other tasks cannot hide one that hangs.
func (t *tx) stalledUnder(lease uint64) time.Duration {
	oldest := t.root.WallMs
	t.held.Ascend(lease, 0, func(r table.Item) bool {
		if r.ID == r.Rank {
			return true
		}
		d := t.deliveries.Get(r.ID)
		taken := d.StampsMs[stampIndex(stateAccepted)]
		oldest = min(oldest, lastProgress(d))
		// Tasks with later fences were taken later, so none of them can be older.
		return taken < oldest
	})
	return time.Duration(t.root.WallMs-oldest) * time.Millisecond
}

// withStall adds StalledFor, which the reply to a command leaves out because it takes a scan.
func (t *tx) withStall(shown *api.Lease) *api.Lease {
	if shown.GetWork() > 0 {
		shown.StalledFor = durationpb.New(t.stalledUnder(shown.Id))
	}
	return shown
}

func (t *tx) showActivity(agent string, active activity) *api.Activity {
	shown := &api.Activity{Work: uint32(active.work), Claims: uint32(active.claims), ProgressTime: showTime(active.progressMs)}
	if active.work > 0 {
		shown.StalledFor = durationpb.New(active.stalled)
	}
	if t.isOrReviews(agent) {
		shown.Unfinished = new(uint32(t.unfinished.Count(name{t.swarm, agent})))
	}
	return shown
}
