package coding

import (
	"slices"
	"strings"

	"github.com/ruchehq/ruche/cmd/ruche/internal/process"
)

// Caller is what a commit, a hook or a model's shell command knows about the coding session that started it.
type Caller struct {
	// Ancestors begins with the parent.
	Ancestors []process.ID
	// Clients are those whose variables are set. There are several if one runs another.
	Clients           []string
	SessionID, Thread string
	// HostPID is the process id that the client reports, for use when a sandbox hides the ancestors.
	HostPID int
	// Root and GitDir are those of the worktree that the caller is in, if any.
	Root, GitDir string
}

// Identify returns the caller's own sessions: usually one, or more if nothing tells them apart.
// If certain is set, the rest are someone else's. Otherwise these are only its client's sessions in this worktree.
func (c Caller) Identify(records []Record) (own []Record, certain bool) {
	candidates := c.ofNearestHost(records)
	if len(candidates) == 0 {
		candidates = matching(records, func(r Record) bool { return c.names(r) || r.Live && c.HostPID != 0 && r.Host.PID == c.HostPID })
	}
	own = matching(candidates, c.names)
	if len(own) > 0 {
		return preferLive(own), true
	}
	// Codex names the thread in every call, so a bridge that has not heard from this one serves another.
	isOfOtherThread := func(r Record) bool { return c.Thread != "" && len(r.Threads) > 0 }
	candidates = slices.DeleteFunc(candidates, isOfOtherThread)
	// One program may run sessions in many worktrees, and git in yet another.
	own = firstMatching(candidates, c.isInWorktreeOf, c.isBelow, func(r Record) bool { return r.GitDir == "" }, c.isOfClient)
	if len(own) > 0 || slices.ContainsFunc(records, isOfOtherThread) {
		return preferLive(own), true
	}
	return preferLive(firstMatching(matching(records, c.isOfClient), c.isInWorktreeOf, c.isBelow)), false
}

// ofNearestHost returns the sessions of the nearest ancestor that has started any.
func (c Caller) ofNearestHost(records []Record) []Record {
	for _, ancestor := range c.Ancestors {
		started := matching(records, func(r Record) bool { return r.Host == ancestor })
		if len(started) > 0 {
			return started
		}
	}
	return nil
}

func (c Caller) names(r Record) bool {
	return c.SessionID != "" && r.SessionID == c.SessionID || slices.Contains(r.Threads, c.Thread)
}

func (c Caller) isInWorktreeOf(r Record) bool {
	return r.GitDir == c.GitDir
}

// isBelow is for a worktree inside another, which Claude Code enters without restarting its servers.
func (c Caller) isBelow(r Record) bool {
	return r.Root != "" && strings.HasPrefix(c.Root, r.Root+"/")
}

// isOfClient matches a bridge of one of the caller's clients. A bridge that names no client matches any.
func (c Caller) isOfClient(r Record) bool {
	return slices.Contains(c.Clients, r.Client) || r.Client == "" && len(c.Clients) > 0
}

// firstMatching returns the records that pass the first test that any passes.
func firstMatching(records []Record, tests ...func(Record) bool) []Record {
	for _, test := range tests {
		passed := matching(records, test)
		if len(passed) > 0 {
			return passed
		}
	}
	return nil
}

func preferLive(records []Record) []Record {
	return firstMatching(records, func(r Record) bool { return r.Live }, func(Record) bool { return true })
}

// SoleAgent returns the record of the one agent that these sessions act as, unless there is none or more than one.
func SoleAgent(records []Record) (sole Record, ok bool) {
	acting := matching(records, func(r Record) bool { return r.Agent != "" })
	if len(acting) == 0 {
		return sole, false
	}
	sole = acting[0]
	return sole, !slices.ContainsFunc(acting, func(r Record) bool { return r.Swarm != sole.Swarm || r.Agent != sole.Agent })
}
