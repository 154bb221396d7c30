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
		doing := t.activityOf(name{t.swarm, agent.Name})
		if req.StalledFor == nil || doing.work > 0 && doing.stalled >= req.StalledFor.AsDuration() {
			shown = t.showAgent(agent)
			shown.Lease, shown.Activity = t.withStall(shown.Lease), t.showActivity(agent.Name, doing)
		}
		return addTo(page, &response.Agents, agent.Name, shown)
	}
	if from := max(prefix, req.PageToken); req.Group != "" {
		t.eachMember(wire.Fold(strings.TrimPrefix(req.Group, typeGroup)), from, visit)
	} else {
		t.agents.Ascend(join(t.swarm, from), visit)
	}
	response.NextPageToken = page.next
	return response, nil
}

// activity is what an agent does under all its leases.
type activity struct {
	work, claims int
	progressMs   int64
	stalled      time.Duration
}

func (t *tx) activityOf(agent name) activity {
	doing := activity{work: t.workOf.Count(agent), claims: t.claimsOf.Count(agent)}
	if latest := t.progressOf.First(agent); latest.ID != 0 {
		doing.progressMs = int64(^latest.Rank)
	}
	if doing.work > 0 {
		doing.stalled = time.Duration(max(t.root.WallMs-int64(t.stalest.First(agent).Rank), 0)) * time.Millisecond
	}
	return doing
}

// lastMoved returns when accepted work was taken, or last made progress.
func lastMoved(d *store.Delivery) int64 {
	if len(d.StampsMs) <= stampOf(stateAccepted) {
		// Restore refuses such a record, but only after it has been indexed.
		return 0
	}
	return max(d.StampsMs[stampOf(stateAccepted)], d.ProgressMs)
}

// stalledUnder looks at each task, since a worker's other tasks must not hide one that hangs.
func (t *tx) stalledUnder(lease uint64) time.Duration {
	oldest := t.root.WallMs
	t.held.Ascend(lease, 0, func(r table.Item) bool {
		if r.ID == r.Rank {
			return true
		}
		d := t.deliveries.Get(r.ID)
		taken := d.StampsMs[stampOf(stateAccepted)]
		oldest = min(oldest, lastMoved(d))
		// Those with later fences were taken later still.
		return taken < oldest
	})
	return time.Duration(t.root.WallMs-oldest) * time.Millisecond
}

// withStall adds what a command's reply leaves out, to stay cheap.
func (t *tx) withStall(shown *api.Lease) *api.Lease {
	if shown.GetWork() > 0 {
		shown.StalledFor = durationpb.New(t.stalledUnder(shown.Id))
	}
	return shown
}

func (t *tx) showActivity(agent string, doing activity) *api.Activity {
	shown := &api.Activity{Work: uint32(doing.work), Claims: uint32(doing.claims), ProgressTime: showTime(doing.progressMs)}
	if doing.work > 0 {
		shown.StalledFor = durationpb.New(doing.stalled)
	}
	if t.oversees(agent) {
		shown.Unfinished = new(uint32(t.unfinished.Count(name{t.swarm, agent})))
	}
	return shown
}
