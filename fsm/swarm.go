package fsm

import (
	"bytes"
	"cmp"
	"strings"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/fsm/internal/table"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
	"github.com/ruchehq/ruche/internal/wire"
)

const defaultSwarm = wire.DefaultSwarm

func (m *machine) indexSwarms() {
	m.swarmLimits = map[string]*swarmLimits{}
	m.swarms.OnChange(func(old, next *store.Swarm) {
		if bytes.Equal(old.GetLimits(), next.GetLimits()) {
			return
		}
		swarm := cmp.Or(next, old).Name
		m.retention.changed[swarm] = true
		delete(m.swarmLimits, swarm)
		if own := ownLimitsOf(next); own != nil {
			m.swarmLimits[swarm] = &swarmLimits{own: own}
		}
	})
	m.scratchEnds = table.IndexBy(m.swarms, func(s *store.Swarm) table.Position[noOwner] {
		if s.EndsNs == 0 {
			return table.Position[noOwner]{}
		}
		serial, _ := parseID(strings.TrimPrefix(s.Name, scratchPrefix))
		return table.At(noOwner{}, uint64(s.EndsNs), serial)
	})
}

func (t *tx) createSwarm(req *api.CreateSwarmRequest) (*api.CreateSwarmResponse, *api.Error) {
	if req.Ttl != nil {
		return t.createScratch(req)
	}
	name, err := t.checkName("swarm", req.Name)
	if err != nil {
		return nil, err
	}
	if t.isRemoving(name) {
		return nil, stillRemoving(name)
	}
	if t.swarms.Get(name) != nil {
		return nil, refuse.With(api.ReasonAlreadyExists, "swarm %s exists; use it, or choose another name", name)
	}
	t.swarms.Put(&store.Swarm{Name: name})
	return &api.CreateSwarmResponse{Swarm: &api.Swarm{Name: name}}, nil
}

func (t *tx) listSwarms(req *api.ListSwarmsRequest) (*api.ListSwarmsResponse, *api.Error) {
	response, page := &api.ListSwarmsResponse{}, t.page(req.Limit)
	t.swarms.Ascend(req.PageToken, func(swarm *store.Swarm) bool {
		var shown *api.Swarm
		if used := t.usage[swarm.Name]; !t.isRemoving(swarm.Name) {
			shown = &api.Swarm{
				Name: swarm.Name, StateBytes: uint64(used.state), HistoryBytes: uint64(used.history), ReceiptBytes: uint64(used.receipts),
				Limits: ownLimitsOf(swarm),
			}
		}
		return addToPage(page, &response.Swarms, swarm.Name, shown)
	})
	response.NextPageToken = page.next
	return response, nil
}
