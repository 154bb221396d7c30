package cluster

import (
	"context"
	"time"

	"github.com/hashicorp/raft"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/fsm"
	"github.com/ruchehq/ruche/internal/refuse"
)

// handoverTimeout is how long the next epoch has to begin.
const handoverTimeout = 2 * time.Second

// handover asks the proposer to stop between two entries. The proposer then returns it as its error.
type handover struct {
	to   raft.Server
	done chan error
}

func (h *handover) Error() string {
	return "handing over to " + string(h.to.Address)
}

// StepDown passes the lead to another voter, if this node has it and one can take it.
func (n *Node) StepDown(ctx context.Context) {
	if others := without(n.voters(), n.id); n.proposer.Load() != nil && len(others) > 0 {
		if refusal := n.handOver(ctx, others); refusal != nil {
			n.log.Warn("no other node took the lead", "cause", refusal.Message)
		}
	}
}

// LastHandover returns when this node last saw another give up the lead, by a handover or by closing its port.
// A leader that is frozen or cut off does neither.
func (n *Node) LastHandover() time.Time {
	return n.transport.LastHandover()
}

// handOver passes the lead to the first of the candidates to show that it has caught up.
// It returns once another epoch has begun, whoever has won it.
func (n *Node) handOver(ctx context.Context, candidates []string) *api.Error {
	caughtUp := n.awaitCaughtUp(ctx, candidates, 1)
	p := n.proposer.Load()
	if p == nil || n.raft.State() != raft.Leader {
		return noCoordinator()
	}
	if len(caughtUp) == 0 {
		return refuse.With(api.ReasonUnsafeChange, "%s does not answer, or has not caught up; see: ruche admin status", n.names(candidates))
	}
	h := &handover{to: n.transport.Servers()[caughtUp[0]], done: make(chan error, 1)}
	select {
	case p.handovers <- h:
	case <-p.ended:
		return noCoordinator()
	case <-ctx.Done():
		return noCoordinator()
	}
	ctx, cancel := context.WithTimeout(ctx, handoverTimeout)
	defer cancel()
	err := <-h.done
	// Raft reports success for any loss of the lead, so only a new epoch proves the handover.
	if err != nil || !n.poll(ctx, func() bool { return n.Header().Epoch > p.epoch }) {
		return refuse.With(api.ReasonNoCoordinator, "%s did not take the lead in time; try again", n.names(caughtUp[:1]))
	}
	return nil
}

func (n *Node) transferCoordinator(ctx context.Context, request *fsm.Request) Reply {
	reply := n.submitAndWait(ctx, &call{Request: request})
	return completeReply(reply, &api.TransferCoordinatorResponse{}, func(res *api.TransferCoordinatorResponse) *api.Error {
		successor := res.Node
		if successor.Id == n.id {
			return nil
		}
		if server, known := n.transport.Servers()[successor.Id]; !known || server.Suffrage != raft.Voter {
			return refuse.With(api.ReasonUnsafeChange, "%s has no vote yet; wait until it is healthy", successor.Name)
		}
		if refusal := n.handOver(ctx, []string{successor.Id}); refusal != nil {
			return refusal
		}
		res.Header = n.Header()
		if res.Header.Coordinator != successor.Name {
			return refuse.With(api.ReasonNoCoordinator, "%s took the lead, not %s; try again", res.Header.Coordinator, successor.Name)
		}
		return nil
	})
}
