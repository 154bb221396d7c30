package cluster

import (
	"context"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/fsm"
	"github.com/ruchehq/ruche/internal/refuse"
)

// adminOp returns the handler of an operation that needs more than the state machine, such as Raft's configuration.
// It returns nil for any other. Each handler has the state machine check the caller before it acts.
func (n *Node) adminOp(operation string) func(context.Context, *fsm.Request) Reply {
	switch operation {
	case "GetStatus":
		return n.getStatus
	case "RemoveNode":
		return n.removeNode
	case "TransferCoordinator":
		return n.transferCoordinator
	case "VerifyReplicas":
		return n.verifyReplicas
	}
	return nil
}

// submitAndWait takes a call through the proposer, and returns its reply.
func (n *Node) submitAndWait(ctx context.Context, c *call) Reply {
	p := n.proposer.Load()
	if p == nil {
		return Reply{Err: noCoordinator()}
	}
	replies := make(chan Reply, 1)
	c.ctx, c.done = ctx, func(reply Reply) { replies <- reply.Encoded() }
	n.replica.read(func(m fsm.Machine) {
		c.swarm = m.SwarmOf(c.Request)
		// These calls are few, and an operator needs them most when the other lanes are full.
		c.priority = c.Bytes <= maxRenewalBytes && m.Admit(c.Request) == nil
	})
	if refusal := p.queue.add(c); refusal != nil {
		return Reply{Err: refusal}
	}
	return <-replies
}

// submitOwn is submitAndWait for a request that this node makes.
func (n *Node) submitOwn(ctx context.Context, operation string, message proto.Message) *api.Error {
	request, refusal := n.prepareOwn(operation, message)
	if refusal != nil {
		return refusal
	}
	return n.submitAndWait(ctx, &call{Request: request}).Err
}

func (n *Node) prepareOwn(operation string, message proto.Message) (*fsm.Request, *api.Error) {
	payload, err := proto.Marshal(message)
	if err != nil {
		return nil, refuse.Invalid("%v", err)
	}
	return fsm.Prepare(operation, fsm.MemberCredential(n.id), payload)
}

// completeReply decodes the state machine's reply and lets complete add to it, unless it is a refusal.
func completeReply[M proto.Message](reply Reply, response M, complete func(M) *api.Error) Reply {
	if reply.Err != nil {
		return reply
	}
	err := proto.Unmarshal(reply.Response, response)
	if err == nil {
		if refusal := complete(response); refusal != nil {
			return Reply{Err: refusal}
		}
		reply.Response, err = proto.Marshal(response)
	}
	if err != nil {
		return Reply{Err: refuse.Unknown("the reply cannot be encoded")}
	}
	return reply
}
