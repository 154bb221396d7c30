package client

import (
	"crypto/rand"
	"maps"
	"slices"
	"sync"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
)

const (
	// settleInterval is the fewest calls between a busy client's reports of settled calls. Each report lists every call in
	// flight.
	settleInterval = 32
	maxOpen        = 1 << 14
)

// session numbers a client's commands, so that the cluster can detect repeats, and tracks which still await a reply. It
// also holds the latest cluster id, epoch and revision that the client has seen.
type session struct {
	name string

	mu       sync.Mutex
	seen     view
	last     uint64
	reported uint64
	open     map[uint64]struct{}
}

type view struct {
	clusterID, coordinator string
	epoch, revision        uint64
}

func newSession() session {
	return session{name: rand.Text(), open: map[uint64]struct{}{}}
}

func (s *session) view() view {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.seen
}

// bind records the id of the first cluster that the client reaches, and refuses any other.
func (s *session) bind(url string, header *api.Header) *api.Error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.seen.clusterID == "" {
		s.seen.clusterID = header.GetClusterId()
	}
	if id := header.GetClusterId(); id != s.seen.clusterID {
		return refuse.With(api.ReasonClusterChanged,
			"%s is now in cluster %s, not %s; it was restored or replaced, so check its state before you connect afresh",
			url, id, s.seen.clusterID)
	}
	return nil
}

// observe reports whether the header's epoch is the latest known, and whether it is new.
func (s *session) observe(header *api.Header) (latest, elected bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if header == nil || header.ClusterId != s.seen.clusterID {
		return true, false
	}
	elected = header.Epoch > s.seen.epoch
	if elected {
		s.seen.epoch, s.seen.coordinator = header.Epoch, header.Coordinator
	}
	s.seen.revision = max(s.seen.revision, header.Revision)
	return header.Epoch == s.seen.epoch, elected
}

// begin numbers a call. Periodically the call also reports which others are settled, so that the cluster can drop their
// outcomes.
func (s *session) begin() *api.Call {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.last++
	call := &api.Call{Client: s.name, Sequence: s.last, Born: s.seen.revision}
	if len(s.open) == 0 || s.last-s.reported > uint64(max(settleInterval, len(s.open))) {
		s.reported = s.last
		call.Settled, call.Open = s.last-1, slices.Sorted(maps.Keys(s.open))
		if len(call.Open) > maxOpen {
			call.Settled, call.Open = call.Open[maxOpen]-1, call.Open[:maxOpen]
		}
	}
	s.open[s.last] = struct{}{}
	return call
}

// settle promises that the call will not be sent again.
func (s *session) settle(call *api.Call) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.open, call.Sequence)
}
