package contexts

import (
	"fmt"
	"strings"
)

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

// Seat is a place for one session of a client in a worktree: claude, then claude#2 for a second at the same time.
type Seat string

// SeatOf counts from 1.
func SeatOf(client string, n int) Seat {
	if n == 1 {
		return Seat(client)
	}
	return Seat(fmt.Sprint(client, "#", n))
}

// Client returns the name of the client that the seat is for.
func (s Seat) Client() string {
	client, _, _ := strings.Cut(string(s), "#")
	return client
}

// Worktree has an agent for each seat that a session has had in it.
type Worktree struct {
	// Agents holds their names. The tokens are with the cluster's others.
	Agents map[Seat]string `json:"agents,omitempty"`
	// Pending holds the tokens that were offered to the cluster with no answer yet.
	Pending map[Seat]string `json:"pending,omitempty"`
}

// Repository returns a swarm's entry, ready to change, and adds it if need be.
func (c *Cluster) Repository(swarm string) *Repository {
	r := entry(&c.Repositories, swarm)
	initMap(&r.Enrolments)
	return r
}

// Worktree returns a worktree's entry, ready to change, and adds it if need be.
func (r *Repository) Worktree(gitDir string) *Worktree {
	w := entry(&r.Worktrees, gitDir)
	initMap(&w.Agents)
	initMap(&w.Pending)
	return w
}

func entry[V any](entries *map[string]*V, key string) *V {
	initMap(entries)
	if (*entries)[key] == nil {
		(*entries)[key] = new(V)
	}
	return (*entries)[key]
}

func initMap[K ~string, V any](m *map[K]V) {
	if *m == nil {
		*m = map[K]V{}
	}
}
