package workload

import (
	"slices"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/grant"
)

// UpdateFrom changes the record to match a swarm's agents and grants, and keeps its layout where that is still true.
// A grant that awaits approval is included only if the record already has it, so an agent cannot add one by requesting it.
// It returns the number of such grants.
func (r *Record) UpdateFrom(agents []*api.Agent, pending []*api.AuthorityRequest) (unapproved int) {
	agents = slices.DeleteFunc(slices.Clone(agents), (*api.Agent).GetRevoked)
	has := map[string][]string{}
	for _, agent := range agents {
		for _, g := range agent.Grants {
			has[agent.Name] = appendUnique(has[agent.Name], grant.Text(g.Action, g.Pattern))
		}
	}
	for _, request := range pending {
		text := grant.Text(request.Action, request.Pattern)
		if slices.Contains(r.grantsOf(r.Agents[request.Agent]), text) {
			has[request.Agent] = appendUnique(has[request.Agent], text)
			unapproved++
		}
	}

	before := r.Agents
	r.Agents = map[string]Agent{}
	if r.Groups == nil {
		r.Groups = map[string]Group{}
	}
	for _, live := range agents {
		lacks := func(text string) bool { return !slices.Contains(has[live.Name], text) }
		agent := before[live.Name]
		agent.Groups = slices.DeleteFunc(agent.Groups, func(group string) bool { return !slices.Contains(live.Groups, group) })
		agent.Groups = appendUnique(agent.Groups, live.Groups...)
		agent.Authority = slices.DeleteFunc(agent.Authority, lacks)
		agent.Owns = slices.DeleteFunc(agent.Owns, func(path string) bool { return lacks(claimOn(path)) })
		r.Agents[live.Name] = agent
		for _, name := range agent.Groups {
			group := r.Groups[name]
			group.Authority = slices.DeleteFunc(group.Authority, lacks)
			r.Groups[name] = group
		}
	}
	for name, agent := range r.Agents {
		stated := r.grantsOf(agent)
		unstated := slices.DeleteFunc(has[name], func(text string) bool { return slices.Contains(stated, text) })
		agent.Authority = append(agent.Authority, unstated...)
		r.Agents[name] = agent
	}
	return unapproved
}
