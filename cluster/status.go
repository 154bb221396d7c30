package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/fsm"
)

// statusWait is how long a status waits for fresh reports.
const statusWait = 300 * time.Millisecond

// Ready returns nil if this node coordinates, or follows a coordinator, has caught up and has its vote.
func (n *Node) Ready() error {
	switch _, follows := n.Leader(); {
	case n.ctx.Err() != nil:
		return errors.New("the node has stopped")
	case n.proposer.Load() != nil:
		return nil
	case !follows:
		return errors.New("the node knows no coordinator")
	case !n.reports.isCalledHealthy() || n.isHeldBack():
		return errors.New("the node has not caught up")
	case !slices.Contains(n.voters(), n.id):
		return errors.New("the node has no vote yet")
	}
	return nil
}

// URLs returns where the members take requests, as far as this node knows.
func (n *Node) URLs() (urls []string) {
	for _, node := range n.members() {
		urls = append(urls, node.Url)
	}
	return urls
}

func (n *Node) getStatus(ctx context.Context, request *fsm.Request) Reply {
	return completeReply(n.submitAndWait(ctx, &call{Request: request}), &api.GetStatusResponse{}, n.completeStatus)
}

// OwnStatus answers a GetStatus for which no coordinator can be reached, from this node's state.
func (n *Node) OwnStatus(request *fsm.Request) (reply Reply, answered bool) {
	stale := *request
	stale.Stale = true
	reply, answered = n.Answer(&stale)
	return completeReply(reply, &api.GetStatusResponse{}, func(status *api.GetStatusResponse) *api.Error {
		status.Coordinator = ""
		return n.completeStatus(status)
	}), answered
}

func (n *Node) completeStatus(status *api.GetStatusResponse) *api.Error {
	// The newest index is read before the reports arrive. Entries written meanwhile would otherwise all count as lag.
	newest := n.index()
	for _, node := range status.Nodes {
		newest = max(newest, n.reports.of(node.Id).GetApplied())
	}
	select {
	case <-n.exchangeAll():
	case <-time.After(statusWait):
	}
	voters, coordinates := n.voters(), status.Coordinator != ""
	for _, node := range status.Nodes {
		node.Voter = slices.Contains(voters, node.Id)
		node.Healthy = coordinates && n.isHealthy(node.Id)
		report := n.reportOf(node.Id)
		node.Role = api.Role_ROLE_UNREACHABLE
		if report.isFresh() {
			node.Role = report.Role
		}
		if report.Report != nil {
			node.Epoch, node.Lag = report.Epoch, new(newest-min(report.LastIndex, newest))
			node.LastContact = durationpb.New(time.Since(report.at).Round(time.Millisecond))
			node.Version, node.Level = report.Node.Version, report.Node.Level
		}
	}
	status.Commits = n.metrics.commits.Load()
	status.CommitDuration = durationpb.New(time.Duration(n.metrics.commitNs.Load()))
	status.AnsweredBy, status.Alarms = n.config.Self.Name, n.alarms()
	if coordinates {
		status.FailureTolerance = uint32(n.failureTolerance())
	}
	return nil
}

// isHealthy and failureTolerance mean something only on the coordinator.
func (n *Node) isHealthy(id string) bool {
	return id == n.id || n.transport.IsHealthy(id) && !n.reports.of(id).GetHeldBack()
}

func (n *Node) failureTolerance() int {
	voters := n.voters()
	needed := quorum(len(voters))
	healthy := slices.DeleteFunc(voters, func(id string) bool { return !n.isHealthy(id) })
	return max(len(healthy)-needed, 0)
}

func (n *Node) alarms() (alarms []string) {
	for _, node := range n.members() {
		if index := n.auditor.differs(node.Id); index != 0 {
			alarms = append(alarms, fmt.Sprintf("the states of %s and %s differ at log entry %d; find the odd one with: ruche admin verify",
				n.config.Self.Name, node.Name, index))
		}
		report := n.reportOf(node.Id)
		if report.GetDiskLow() {
			alarms = append(alarms, fmt.Sprintf("the disk of %s is nearly full; free or enlarge it", node.Name))
		}
		if report.isFresh() && report.MemoryLow {
			alarms = append(alarms, fmt.Sprintf("the memory of %s is nearly full, so the cluster takes no new messages or values; "+
				"purge or delete data, or restart it with a higher limit", node.Name))
		}
		if report.GetHeldBack() {
			alarms = append(alarms, fmt.Sprintf("%s is held back from elections until it has caught up, because it has "+
				"lost data or was started on an older copy of its folder; start any node that is down or, "+
				"if none has the data, see: ruche admin restore --help", node.Name))
		}
		if n.transport.IsTooSlow(node.Id) {
			alarms = append(alarms, fmt.Sprintf("%s is too slow to catch up before the log that it needs is dropped; "+
				"check its disk and network, or write less for a while", node.Name))
		}
	}
	if n.quorumDiskLow.Load() {
		alarms = append(alarms, "too few nodes have room, so the cluster takes no new messages or values")
	}
	return slices.Concat(alarms, n.rotationAlarms(), n.quotaAlarms())
}
