package fsm

import (
	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
	"github.com/ruchehq/ruche/internal/wire"
)

const defaultSwarm = wire.DefaultSwarm

func (t *tx) createSwarm(req *api.CreateSwarmRequest) (*api.CreateSwarmResponse, *api.Error) {
	if req.Ttl != nil {
		return t.createScratch(req)
	}
	name, err := t.checkName("swarm", req.Name)
	if err != nil {
		return nil, err
	}
	if t.swarms.get(name) != nil {
		return nil, refuse.With(api.ReasonAlreadyExists, "swarm %s exists; use it, or choose another name", name)
	}
	t.swarms.put(&store.Swarm{Name: name})
	return &api.CreateSwarmResponse{Swarm: &api.Swarm{Name: name}}, nil
}

func (t *tx) listSwarms(req *api.ListSwarmsRequest) (*api.ListSwarmsResponse, *api.Error) {
	response, page := &api.ListSwarmsResponse{}, t.page(req.Limit)
	t.swarms.ascend(req.PageToken, func(swarm *store.Swarm) bool {
		if !page.take(swarm.Name, sizeOf(swarm.Name)) {
			return false
		}
		used := t.usage[swarm.Name]
		response.Swarms = append(response.Swarms,
			&api.Swarm{Name: swarm.Name, StateBytes: uint64(used.state), ReceiptBytes: uint64(used.receipts)})
		return true
	})
	response.NextPageToken = page.next
	return response, nil
}
