package workload

import (
	"fmt"
	"slices"

	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/wire"
)

// Kind is a template for a new record.
type Kind struct {
	Name, Summary string
	// Agents and Queue are the defaults. A kind with no queue has "".
	Agents []string
	Queue  string
	fill   func(r *Record, agents []string, queue string)
}

// Kinds lists the templates, the default first.
var Kinds = []Kind{
	{"fleet", "the first agent plans, and the others work", []string{"planner", "worker-1", "worker-2"}, "tasks", fillFleet},
	{"coding", "coding agents on one repository", []string{"lead", "backend", "frontend"}, "", fillCoding},
	{"characters", "each agent writes only its own keys", []string{"innkeeper", "smith"}, "", fillCharacters},
}

// KindNamed finds a template by its name, in any letter case.
func KindNamed(name string) (Kind, error) {
	i := slices.IndexFunc(Kinds, func(k Kind) bool { return k.Name == wire.Fold(name) })
	if i < 0 {
		return Kind{}, fmt.Errorf("there is no kind %s; choose fleet, coding or characters", refuse.Quote(name))
	}
	return Kinds[i], nil
}

// Start returns a working record. The names must be valid, and there must be an agent.
func (k Kind) Start(swarm string, agents []string, queue string) *Record {
	r := &Record{Schema: Schema, Swarm: wire.Fold(swarm), Groups: map[string]Group{}, Agents: map[string]Agent{}}
	var folded []string
	for _, name := range agents {
		folded = appendUnique(folded, wire.Fold(name))
	}
	k.fill(r, folded, wire.Fold(queue))
	return r
}

func fillFleet(r *Record, agents []string, queue string) {
	r.Requires, r.Routing.Queues, r.Continuity.Keys = []string{"queues", "jobs", "leases"}, []string{queue}, []string{"plan"}
	r.Agents[agents[0]] = Agent{Authority: []string{"send", "read", "write", "review"}}
	r.Groups["workers"] = Group{Authority: []string{"take=queue:" + queue, "send=agent:" + agents[0], "read", "write=key:results/*"}}
	for _, name := range agents[1:] {
		r.Agents[name] = Agent{Groups: []string{"workers"}}
	}
}

func fillCoding(r *Record, agents []string, _ string) {
	r.Requires, r.Routing.Queues = []string{"claims", "queues", "conflicts"}, []string{"tasks"}
	r.Groups["all"] = Group{Authority: []string{"send", "read", "write", "take", "claim", "review=queue:*"}}
	for _, name := range agents {
		r.Agents[name] = Agent{Groups: []string{"all"}}
	}
}

func fillCharacters(r *Record, agents []string, _ string) {
	r.Requires, r.Continuity.Keys = []string{"messages", "compare-and-swap"}, []string{"world/*"}
	r.Groups["characters"] = Group{Authority: []string{"send", "read"}}
	for _, name := range agents {
		own := "characters/" + name + "/*"
		r.Agents[name] = Agent{
			Groups: []string{"characters"}, Authority: []string{"write=key:" + own}, Continuity: Continuity{Keys: []string{own}},
		}
	}
}
