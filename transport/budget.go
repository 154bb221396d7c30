package transport

import (
	"context"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cluster"
	"github.com/ruchehq/ruche/internal/fair"
	"github.com/ruchehq/ruche/internal/refuse"
)

// What the whole node may hold for its callers. One swarm, or one token, can have two thirds of each.
const (
	maxEncodedBytes      = 96 << 20
	maxRenewalReplyBytes = 24 << 20
	maxRelayedBytes      = 96 << 20
	maxRelayedRenewals   = 24 << 20
	maxBodyBytes         = 48 << 20
	maxFrameBytes        = 48 << 20
)

const (
	// itemBytes is counted for each call or reply, so that a bound on bytes is one on their number too.
	itemBytes = 512
	// A large reply is in memory about this many times while it is sent. JSON is made from a decoded copy.
	binaryCopies  = 2
	decodedCopies = 4
)

// budgets bound the memory of calls and replies that are on their way. Each is shared out by swarm, but for renewalReplies.
type budgets struct {
	// replies counts a reply from the moment that it exists until it has been sent. The node obeys it: see cluster.Node.Replies.
	replies *fair.Budget
	// encoded counts the copies of large replies that are being sent.
	encoded *fair.Budget
	// renewalReplies is shared out by token, so that an agent which reads no replies costs no other its lease.
	renewalReplies *fair.Budget
	// These count the calls that this node holds for the coordinator.
	relayed, relayedRenewals *fair.Budget
	// These count large requests: unary ones until they are answered, and Pipeline frames until their calls have queued.
	bodies, frames *fair.Budget
	// decoding has no bytes to share, so each swarm gets only the least share: about one large request at a time.
	decoding *fair.Budget
}

func newBudgets(replies *fair.Budget) budgets {
	return budgets{
		replies:         replies,
		encoded:         fair.NewBudget(maxEncodedBytes),
		renewalReplies:  fair.NewBudget(maxRenewalReplyBytes),
		relayed:         fair.NewBudget(maxRelayedBytes),
		relayedRenewals: fair.NewBudget(maxRelayedRenewals),
		bodies:          fair.NewBudget(maxBodyBytes),
		frames:          fair.NewBudget(maxFrameBytes),
		decoding:        fair.NewBudget(0),
	}
}

// isContended reports whether calls may be waiting for memory that a caller holds by not reading.
func (b *budgets) isContended() bool {
	return b.replies.IsShort() || b.encoded.IsShort() || b.frames.IsShort()
}

// decodeInTurn has a swarm's large requests decoded one after another. A crowd
// of them at once would keep the proposer and Raft from the processors.
func (b *budgets) decodeInTurn(ctx context.Context, swarm string, bytes int, decode func() *api.Error) *api.Error {
	if bytes <= largeRequestBytes {
		return decode()
	}
	if b.decoding.Acquire(ctx, swarm, bytes) != nil {
		return callerGone()
	}
	defer b.decoding.Remove(swarm, bytes)
	return decode()
}

// hold is bytes that are counted in a budget. The zero value holds nothing.
type hold struct {
	budget *fair.Budget
	owner  string
	bytes  int
}

func (h *hold) release() {
	if h.budget != nil {
		h.budget.Remove(h.owner, h.bytes)
	}
	*h = hold{}
}

// outgoing is a reply on its way to a caller. Whoever has it must release it, once it is sent or abandoned.
type outgoing struct {
	cluster.Reply
	// urgent marks the reply to a renewal, and a small refusal. They wait for no budget.
	urgent bool
	// large marks a reply that must not be sent before awaitEncoding.
	large          bool
	counted, coded hold
}

func (o *outgoing) release() {
	o.counted.release()
	o.coded.release()
}

func isSmallRefusal(reply cluster.Reply) bool {
	return reply.Err != nil && reply.Size() <= cluster.LargeReplyBytes
}

// holdReply counts a reply. Only that to a renewal is ever dropped, since the next renewal says the same.
func (b *budgets) holdReply(in inbound, reply cluster.Reply) outgoing {
	size := reply.Size()
	switch {
	case isSmallRefusal(reply):
		return outgoing{Reply: reply, urgent: true}
	case in.renewal:
		counted := hold{b.renewalReplies, string(in.credential), itemBytes + size}
		if !b.renewalReplies.TryAdd(counted.owner, counted.bytes) {
			dropped := refuse.Unknown("the caller is too far behind in reading the replies to its renewals")
			return outgoing{Reply: cluster.Reply{Err: dropped}, urgent: true}
		}
		return outgoing{Reply: reply.Encoded(), urgent: true, counted: counted}
	}
	counted := hold{b.replies, in.swarm, itemBytes + size}
	b.replies.Add(counted.owner, counted.bytes)
	return outgoing{Reply: reply, large: size > cluster.LargeReplyBytes, counted: counted}
}

// awaitEncoding encodes a large reply, once its swarm has room for so many copies of it.
func (b *budgets) awaitEncoding(ctx context.Context, o *outgoing, copies int) error {
	if !o.large {
		return nil
	}
	coded := hold{b.encoded, o.counted.owner, copies * o.counted.bytes}
	if err := b.encoded.Acquire(ctx, coded.owner, coded.bytes); err != nil {
		return err
	}
	o.Reply, o.coded = o.Encoded(), coded
	return nil
}
