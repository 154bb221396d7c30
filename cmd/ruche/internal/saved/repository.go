package saved

// Repository is the agents of a swarm that ruche setup made for a git repository.
type Repository struct {
	// Enrolments holds, by client, what adds an agent for a new worktree.
	Enrolments map[string]Enrolment `json:"enrolments,omitempty"`
	// Worktrees is keyed by each one's git folder.
	Worktrees map[string]*Worktree `json:"worktrees,omitempty"`
}

// Enrolment is an enrolment token. Its id is 0 if someone else made it.
type Enrolment struct {
	ID    uint64 `json:"id,omitempty,string"`
	Token string `json:"token"`
}

// Worktree has an agent for each client that has run in it.
type Worktree struct {
	// Agents maps a client to its agent's name. The token is with the cluster's others.
	Agents map[string]string `json:"agents,omitempty"`
	// Pending maps a client to a token that was offered to the cluster with no answer yet.
	Pending map[string]string `json:"pending,omitempty"`
}

// Repository returns a swarm's entry, ready to change, and adds it if need be.
func (c *Cluster) Repository(swarm string) *Repository {
	r := entry(&c.Repositories, swarm)
	ready(&r.Enrolments)
	return r
}

// Worktree returns a worktree's entry, ready to change, and adds it if need be.
func (r *Repository) Worktree(gitDir string) *Worktree {
	w := entry(&r.Worktrees, gitDir)
	ready(&w.Agents)
	ready(&w.Pending)
	return w
}

func entry[V any](entries *map[string]*V, key string) *V {
	if ready(entries); (*entries)[key] == nil {
		(*entries)[key] = new(V)
	}
	return (*entries)[key]
}

func ready[V any](m *map[string]V) {
	if *m == nil {
		*m = map[string]V{}
	}
}
