package transport

import (
	"context"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cluster"
	"github.com/ruchehq/ruche/internal/fair"
	"github.com/ruchehq/ruche/internal/refuse"
)

// The memory that the whole node may use for its callers. One swarm, or one token, can have two thirds of each.
const (
	maxEncodedBytes      = 96 << 20
	maxRenewalReplyBytes = 24 << 20
	maxForwardedBytes    = 96 << 20
	maxForwardedRenewals = 24 << 20
	maxBodyBytes         = 48 << 20
	maxFrameBytes        = 48 << 20
	maxBuildingBytes     = 96 << 20
)

const (
	// itemBytes is counted for each call or reply, so that a bound on bytes is one on their number too.
	itemBytes = 512
	// A large reply is in memory about this many times while it is sent. JSON is made from a decoded copy.
	binaryCopies  = 2
	decodedCopies = 4
)

// budgets bound the memory of calls and replies that are on their way. All but renewalReplies are shared out by swarm.
type budgets struct {
	// replies counts a reply from the moment that it exists until it has been sent. See cluster.Node.Replies.
	replies *fair.Budget
	// encoded counts the copies of large replies that are being sent.
	encoded *fair.Budget
	// renewalReplies is shared out by token, so that an agent which reads no replies costs no other its lease.
	renewalReplies *fair.Budget
	// These count the calls that this node is forwarding to the coordinator.
	forwardedCalls, forwardedRenewals *fair.Budget
	// These count large requests: unary ones until they are answered, and Pipeline frames until their calls have queued.
	bodies, frames *fair.Budget
	// building counts the A2A replies that are being put together from several calls.
	building *fair.Budget
	// decoding has a total of 0, so each swarm gets only the minimum share: about one large request at a time.
	decoding *fair.Budget
}

func newBudgets(replies *fair.Budget) budgets {
	return budgets{
		replies:           replies,
		encoded:           fair.NewBudget(maxEncodedBytes),
		renewalReplies:    fair.NewBudget(maxRenewalReplyBytes),
		forwardedCalls:    fair.NewBudget(maxForwardedBytes),
		forwardedRenewals: fair.NewBudget(maxForwardedRenewals),
		bodies:            fair.NewBudget(maxBodyBytes),
		frames:            fair.NewBudget(maxFrameBytes),
		building:          fair.NewBudget(maxBuildingBytes),
		decoding:          fair.NewBudget(0),
	}
}

// isContended reports whether calls may be waiting for memory that a caller holds by not reading.
func (b *budgets) isContended() bool {
	return b.replies.IsShort() || b.encoded.IsShort() || b.frames.IsShort()
}

// decodeInTurn decodes a swarm's large requests one after another. Many at once would starve the proposer and Raft of CPU time.
func (b *budgets) decodeInTurn(ctx context.Context, swarm string, bytes int, decode func() *api.Error) *api.Error {
	if bytes <= largeRequestBytes {
		return decode()
	}
	if err := b.decoding.Acquire(ctx, swarm, bytes); err != nil {
		return refuse.Cancelled()
	}
	defer b.decoding.Remove(swarm, bytes)
	return decode()
}

// reservation is bytes that are counted in a budget. The zero value holds nothing.
type reservation struct {
	budget *fair.Budget
	owner  string
	bytes  int
}

func (h *reservation) release() {
	if h.budget != nil {
		h.budget.Remove(h.owner, h.bytes)
	}
	*h = reservation{}
}

// outgoing is a reply on its way to a caller. Whoever has it must release it, once it is sent or abandoned.
type outgoing struct {
	cluster.Reply
	// urgent marks the reply to a renewal, and a small refusal. They wait for no budget.
	urgent bool
	// large marks a reply that must not be sent before awaitEncoding.
	large           bool
	counted, copies reservation
}

func (o *outgoing) release() {
	o.counted.release()
	o.copies.release()
}

func isSmallRefusal(reply cluster.Reply) bool {
	return reply.Err != nil && reply.Size() <= cluster.LargeReplyBytes
}

// reserveReply counts a reply in its budget. Only the reply to a renewal is ever dropped, because the next renewal replaces it.
func (b *budgets) reserveReply(in inbound, reply cluster.Reply) outgoing {
	size := reply.Size()
	switch {
	case isSmallRefusal(reply):
		return outgoing{Reply: reply, urgent: true}
	case in.renewal:
		counted := reservation{b.renewalReplies, string(in.credential), itemBytes + size}
		if !b.renewalReplies.TryAdd(counted.owner, counted.bytes) {
			dropped := refuse.Unknown("the caller is too far behind in reading the replies to its renewals")
			return outgoing{Reply: cluster.Reply{Err: dropped}, urgent: true}
		}
		return outgoing{Reply: reply.Encoded(), urgent: true, counted: counted}
	}
	counted := reservation{b.replies, in.swarm, itemBytes + size}
	b.replies.Add(counted.owner, counted.bytes)
	return outgoing{Reply: reply, large: size > cluster.LargeReplyBytes, counted: counted}
}

// awaitEncoding encodes a large reply, once its swarm's budget allows so many copies of it.
func (b *budgets) awaitEncoding(ctx context.Context, o *outgoing, copies int) error {
	if !o.large {
		return nil
	}
	reserved := reservation{b.encoded, o.counted.owner, copies * o.counted.bytes}
	if err := b.encoded.Acquire(ctx, reserved.owner, reserved.bytes); err != nil {
		return err
	}
	o.Reply, o.copies = o.Encoded(), reserved
	return nil
}
