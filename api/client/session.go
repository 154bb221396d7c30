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
	// reportEvery spaces out the reports of a busy client, which list all its calls in flight.
	reportEvery = 32
	maxOpen     = 1 << 14
)

// ledger is what a client has seen of the cluster, and which of its calls still wait.
type ledger struct {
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

func newLedger() ledger {
	return ledger{name: rand.Text(), open: map[uint64]struct{}{}}
}

func (l *ledger) view() view {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.seen
}

// bind ties the client to the first cluster that it meets.
func (l *ledger) bind(url string, header *api.Header) *api.Error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.seen.clusterID == "" {
		l.seen.clusterID = header.GetClusterId()
	}
	if id := header.GetClusterId(); id != l.seen.clusterID {
		return refuse.With(api.ReasonClusterChanged,
			"%s is now in cluster %s, not %s; it was restored or replaced, so check its state before you connect afresh",
			url, id, l.seen.clusterID)
	}
	return nil
}

// observe reports whether the header's epoch is the latest known, and whether it is new.
func (l *ledger) observe(header *api.Header) (latest, elected bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if header == nil || header.ClusterId != l.seen.clusterID {
		return true, false
	}
	elected = header.Epoch > l.seen.epoch
	if elected {
		l.seen.epoch, l.seen.coordinator = header.Epoch, header.Coordinator
	}
	l.seen.revision = max(l.seen.revision, header.Revision)
	return header.Epoch == l.seen.epoch, elected
}

// begin numbers a call. Now and then the call also reports which others are settled.
func (l *ledger) begin() *api.Call {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.last++
	call := &api.Call{Client: l.name, Sequence: l.last, Born: l.seen.revision}
	if len(l.open) == 0 || l.last-l.reported > uint64(max(reportEvery, len(l.open))) {
		l.reported = l.last
		call.Settled, call.Open = l.last-1, slices.Sorted(maps.Keys(l.open))
		if len(call.Open) > maxOpen {
			call.Settled, call.Open = call.Open[maxOpen]-1, call.Open[:maxOpen]
		}
	}
	l.open[l.last] = struct{}{}
	return call
}

// settle promises that the call will not be sent again.
func (l *ledger) settle(call *api.Call) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.open, call.Sequence)
}
