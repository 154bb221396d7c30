package workload

import (
	"slices"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/grant"
)

// Follow brings a record in line with a swarm, and keeps its layout where that is still true.
// A pending request counts only if the record states it: an agent's own wish must not become a record's.
// It returns how many of those there are.
func (r *Record) Follow(agents []*api.Agent, pending []*api.AuthorityRequest) (unapproved int) {
	agents = slices.DeleteFunc(slices.Clone(agents), (*api.Agent).GetRevoked)
	has := map[string][]string{}
	for _, agent := range agents {
		for _, g := range agent.Grants {
			has[agent.Name] = including(has[agent.Name], grant.Text(g.Action, g.Pattern))
		}
	}
	for _, request := range pending {
		if text := grant.Text(request.Action, request.Pattern); slices.Contains(r.authorityOf(r.Agents[request.Agent]), text) {
			has[request.Agent] = including(has[request.Agent], text)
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
		agent.Groups = including(agent.Groups, live.Groups...)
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
		stated := r.authorityOf(agent)
		agent.Authority = append(agent.Authority, slices.DeleteFunc(has[name], func(text string) bool { return slices.Contains(stated, text) })...)
		r.Agents[name] = agent
	}
	return unapproved
}
