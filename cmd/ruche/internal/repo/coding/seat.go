package coding

import (
	"path/filepath"

	"github.com/rogpeppe/go-internal/lockedfile"

	"github.com/ruchehq/ruche/cmd/ruche/internal/contexts"
)

// SeatQuery says which seats a session may choose among.
type SeatQuery struct {
	Swarm          Swarm
	GitDir, Client string
	// Working holds the agents whose leases hold tasks or claims.
	Working map[string]bool
	// Excluded holds the seats whose agents have proved to be in use, though no record here says so.
	Excluded map[contexts.Seat]bool
}

func (v SeatQuery) covers(r Record) bool {
	return r.Swarm == v.Swarm && r.GitDir == v.GitDir && r.Seat.Client() == v.Client
}

// HasPredecessor reports whether a session has ended in one of the seats, so that v.Working matters.
func (s *Session) HasPredecessor(v SeatQuery) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(matching(s.others(), func(r Record) bool { return v.covers(r) && !r.Live })) > 0
}

// TakeSeat chooses which of a worktree's agents the session is, and keeps every other session from choosing it.
func (s *Session) TakeSeat(v SeatQuery) contexts.Seat {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.lock != nil {
		// Without the lock two sessions may choose alike. The later then finds the lease held, and chooses again.
		unlock, err := lockedfile.MutexAt(filepath.Join(string(s.folder), "seats"+lockSuffix)).Lock()
		if err == nil {
			defer unlock()
		}
	}
	seat := v.choose(s.record, matching(s.others(), v.covers))
	s.record.Swarm, s.record.GitDir, s.record.Seat, s.record.Agent = v.Swarm, v.GitDir, seat, ""
	s.save()
	return seat
}

// LeaveSeat frees the seat, and its agent, for other sessions.
func (s *Session) LeaveSeat() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.record.Seat, s.record.Agent = "", ""
	s.save()
}

// choose returns the seat of the ended session that best matches own, or else the first free seat.
func (v SeatQuery) choose(own Record, others []Record) contexts.Seat {
	taken := map[contexts.Seat]bool{}
	for _, r := range others {
		// A model whose bridge has crashed goes on editing, and its host may start the bridge again.
		awaited := v.Working[r.Agent] && r.Host != own.Host && !isResumed(r, own) && r.Host.IsRunning()
		taken[r.Seat] = taken[r.Seat] || r.Live || awaited
	}
	isFree := func(seat contexts.Seat) bool { return !taken[seat] && !v.Excluded[seat] }
	var best Record
	bestRank := 0
	for _, r := range others {
		rank := v.rank(r, own)
		if isFree(r.Seat) && (rank > bestRank || rank == bestRank && r.Seat < best.Seat) {
			best, bestRank = r, rank
		}
	}
	if bestRank > 0 {
		return best.Seat
	}
	for n := 1; ; n++ {
		seat := contexts.SeatOf(v.Client, n)
		if isFree(seat) {
			return seat
		}
	}
}

// rank puts first the same conversation, then the same host process, and then work that was left.
func (v SeatQuery) rank(ended, own Record) (rank int) {
	if isResumed(ended, own) {
		rank += 4
	}
	// One Codex process serves many threads.
	if ended.Host == own.Host && len(own.Threads) == 0 {
		rank += 2
	}
	if v.Working[ended.Agent] {
		rank++
	}
	return rank
}

func isResumed(ended, own Record) bool {
	return own.SessionID != "" && ended.SessionID == own.SessionID || sharesThread(ended, own)
}
