package fsm

import (
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
)

const (
	// No name that a user may choose begins with scratchPrefix.
	scratchPrefix = "_scratch-"
	// scratchBytes is the most that a scratch swarm holds.
	scratchBytes = 1 << 20
)

func isScratch(swarm string) bool {
	return strings.HasPrefix(swarm, scratchPrefix)
}

func (t *tx) createScratch(req *api.CreateSwarmRequest) (*api.CreateSwarmResponse, *api.Error) {
	if req.Name != "" || req.Ttl.AsDuration() == 0 {
		return nil, refuse.Invalid("a scratch swarm takes a ttl above 0, and no name")
	}
	if err := checkDuration("ttl", req.Ttl); err != nil {
		return nil, err
	}
	swarm := &store.Swarm{Name: scratchPrefix + strconv.FormatUint(t.nextSerial(), 10), EndsNs: t.calendarAfter(req.Ttl)}
	t.swarms.Put(swarm)
	return &api.CreateSwarmResponse{Swarm: &api.Swarm{Name: swarm.Name}}, nil
}

func (m *machine) scratchDue() (*store.Swarm, int64) {
	swarm := m.swarms.Get(scratchPrefix + formatID(m.scratchEnds.First(noOwner{}).ID))
	return swarm, swarm.GetEndsNs()
}

func (m *machine) expireScratch(swarm *store.Swarm, _ int) int {
	swarm = proto.CloneOf(swarm)
	swarm.EndsNs = 0
	m.swarms.Put(swarm)
	m.beginAsCluster(swarm.Name).beginRemoval()
	return 1
}
