package cluster

import (
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/internal/store"
)

// A report that has changed goes out in the next round. One that has not is repeated only to stay fresh. An exchange carries
// a report each way, so of two nodes the one with the lower id repeats it, and the other steps in if that call does not come.
const (
	// repeatAfter makes it every second round.
	repeatAfter = reportInterval * 3 / 2
	// stepInAfter is a little over two rounds. With the wait for the next round, that is still within reportTTL.
	stepInAfter = reportInterval * 9 / 4
)

// sentReports holds the last report that this node gave to each other, in a call or in an answer.
type sentReports struct {
	mu   sync.Mutex
	byID map[string]peerReport
}

func (s *sentReports) put(id string, report *store.Report) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byID == nil {
		s.byID = map[string]peerReport{}
	}
	s.byID[id] = peerReport{report, time.Now()}
}

// isDue reports whether a node needs this node's present report. It changes that report.
func (s *sentReports) isDue(id string, present *store.Report) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	last, wait := s.byID[id], repeatAfter
	if present.Node.Id > id {
		wait = stepInAfter
	}
	// The wall clock is no news, since the other node adds the time that has passed.
	present.WallMs = last.GetWallMs()
	return time.Since(last.at) >= wait || !proto.Equal(present, last.Report)
}

func (n *Node) isReportDue(id string) bool {
	// Only a call of this node's own can show that the leader no longer refuses connections.
	return n.refusedIn.Load() == n.raft.CurrentTerm() || n.sentReports.isDue(id, n.report(id))
}
