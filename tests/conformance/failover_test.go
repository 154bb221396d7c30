//go:build system && unix

package conformance

import (
	"slices"
	"testing"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/tests/conformance/internal/relay"
)

func (s *scene) status() (status *api.GetStatusResponse) {
	s.Helper()
	s.eventually("there is a coordinator", func() bool {
		status = must(s.operator.GetStatus(s.ctx, &api.GetStatusRequest{}))(s)
		return status.Coordinator != ""
	})
	return status
}

// handOver makes a node the coordinator.
func (s *scene) handOver(to string) {
	s.Helper()
	s.eventually(to+" coordinates", func() bool {
		// A handover that loses its election is refused, and can be tried again.
		_, err := s.operator.TransferCoordinator(s.ctx, &api.TransferCoordinatorRequest{Node: to})
		return err == nil
	})
}

// beginEpoch hands over to another node.
func (s *scene) beginEpoch() {
	s.Helper()
	coordinator := s.status().Coordinator
	other := slices.IndexFunc(s.cluster.nodes, func(n *api.Endpoint) bool { return n.Node != coordinator })
	s.handOver(s.cluster.nodes[other].Node)
}

// The scenarios share a cluster, since starting one costs more than they do. The last leaves it with two nodes.
func TestElections(t *testing.T) {
	forEachClientAlone(t, func(s *scene) {
		run := func(name string, scenario func(*scene)) {
			s.Run(name, func(t *testing.T) { scenario(newScene(t, s.subject, s.cluster)) })
		}
		run("a stale epoch is replaced", staleEpochIsReplaced)
		run("a reply from an ended epoch is not believed", replyFromEndedEpoch)
		run("a killed coordinator costs nothing", killedCoordinator)
	})
}

func staleEpochIsReplaced(s *scene) {
	a := s.connect()
	release := make(chan struct{})
	a.relay.Follow(relay.Next(isSend, relay.Fault{Delay: release}))
	sending := a.start("send", toQueue("once"))
	stale := a.awaitCalls(1, "a delayed send", isSend)[0]
	s.beginEpoch()
	close(release)
	a.succeeds("send", sending)

	sends := a.relay.Calls(isSend)
	last := sends[len(sends)-1]
	if last.Meta().GetEpoch() <= stale.Meta().GetEpoch() || idOf(last) != idOf(stale) {
		s.Fatal("the client did not send the same call under a later epoch")
	}
	equal(s, "the messages", s.bodiesIn(taskQueue), []string{"once"})
}

func replyFromEndedEpoch(s *scene) {
	a := s.connect()
	old := a.do("put", fields{"key": "plan", "value": "old", "parent": "0"})
	release := make(chan struct{})
	a.relay.Follow(relay.Next(relay.Op("Get"), relay.Fault{Hold: release}))
	reading := a.start("get", fields{"key": "plan"})
	a.awaitCalls(1, "a held read", isHeld)

	s.beginEpoch()
	a.do("put", fields{"key": "plan", "value": "new", "parent": decimal(old.Revision)})
	close(release)
	equal(s, "the value that was read", s.parse(string(a.succeeds("get", reading).Value)), "new")
}

func killedCoordinator(s *scene) {
	// It is the only node whose address the client is given.
	victim := s.cluster.nodes[0].Node
	s.handOver(victim)
	running := s.sendTask("running")
	a := s.connect().work(fields{"concurrency": 2})
	r := a.nextRun(running)
	r.do("write", fields{"text": "before, "})
	r.step("before", 1, 5)
	following := a.start("follow", fields{"delivery": decimal(running.deliveryID)})

	release := make(chan struct{})
	a.relay.Follow(relay.Next(isSend, relay.Fault{Hold: release, LoseReply: true}))
	sending := a.start("send", fields{"to": "queue:" + childQueue, "body": "in flight"})
	a.awaitCalls(1, "a held send", isHeld)
	a.awaitCalls(1, "a waiting take", isWaitingTake)
	s.cluster.kill(victim)
	close(release)

	r.do("write", fields{"text": "after"})
	r.step("after", 2, 7)
	a.succeeds("send", sending)
	equal(s, "the messages", s.bodiesIn(childQueue), []string{"in flight"})
	a.awaitCalls(1, "a renewal at another node", func(call relay.Call) bool {
		return call.Operation == "RenewLease" && call.Node.Node != victim && call.Response != nil
	})

	later := s.sendTask("later")
	a.nextRun(later).end("complete", "second")
	later.awaitResult("second")

	r.checkNotStopped()
	r.end("complete", "first")
	running.awaitResult("first")
	equal(s, "the attempt that completed", running.record().Attempt, 1)
	equal(s, "the output that was followed", a.succeeds("follow", following).Text, "before, after")
	equal(s, "the usage", s.tokensUsed(), 12)
}

func TestAClientFailsOverFromNodesThatAreCutOff(t *testing.T) {
	forEachClient(t, func(s *scene) {
		a := s.connect()
		// Only the last node that the client tries can reach the coordinator. The others still answer Describe, from their own copies.
		cutOff := map[*api.Endpoint]bool{}
		isCutOff := func(call relay.Call) bool {
			if isSend(call) && len(cutOff) < nodeCount-1 {
				cutOff[call.Node] = true
			}
			return isSend(call) && cutOff[call.Node]
		}
		a.relay.Follow(relay.Every(isCutOff, relay.Fault{Refuse: api.ReasonNoCoordinator}))
		a.do("send", toQueue("once"))
		a.checkFaulted(nodeCount - 1)
		equal(s, "the messages", s.bodiesIn(taskQueue), []string{"once"})
	})
}
