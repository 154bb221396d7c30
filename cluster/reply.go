package cluster

import (
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/fsm"
	"github.com/ruchehq/ruche/internal/fair"
)

const (
	// LargeReplyBytes is the size past which a reply is not encoded until it can be sent.
	LargeReplyBytes = 16 << 10
	// maxReplyBytes bounds the replies that callers have yet to be sent. Each counts in full, though it may
	// share its bodies with the state: the state can drop them, and then the reply alone keeps them in memory.
	maxReplyBytes = 96 << 20
)

// Reply is an operation's response, or its refusal.
type Reply struct {
	// Response is the encoded response. In a large reply from Submit or ReadStale it has only the header: see Encoded.
	Response []byte
	Err      *api.Error
	// rest is what has yet to be encoded.
	rest fsm.Reply
}

// Size returns the size of the whole response, or of the refusal.
func (r Reply) Size() int {
	if r.Err != nil {
		return proto.Size(r.Err)
	}
	return len(r.Response) + r.rest.Size()
}

// Encoded returns the reply with its whole response in Response.
func (r Reply) Encoded() Reply {
	if r.rest.Size() == 0 {
		return r
	}
	return Reply{Response: r.rest.AppendTo(append(make([]byte, 0, r.Size()), r.Response...))}
}

// Replies is the budget of the replies that wait to be sent, by swarm. Whoever holds a reply for a caller counts
// it there. While a swarm is over its share, this node runs none of its calls but renewals, so no reply has to be dropped.
func (n *Node) Replies() *fair.Budget {
	return n.replies
}

// encodedHeader is a header, encoded once for all the replies of a batch.
type encodedHeader struct {
	header *api.Header
	field  []byte
}

func encodeHeader(header *api.Header) encodedHeader {
	// A header holds only text that the state machine has checked, so it encodes.
	data, _ := proto.Marshal(header)
	return encodedHeader{header, protowire.AppendBytes(protowire.AppendTag(nil, 1, protowire.BytesType), data)}
}

// reply relies on the header being field 1 of every response.
func (h encodedHeader) reply(result fsm.Result) Reply {
	if result.Replayed || result.Lost != nil {
		own := proto.CloneOf(h.header)
		own.Replayed, own.Lost = result.Replayed, result.Lost
		h = encodeHeader(own)
	}
	if result.Err != nil {
		result.Err.Header = h.header
		return Reply{Err: result.Err}
	}
	if result.Reply.Size() == 0 {
		// Whoever gets a response may reuse its memory, so it cannot be the batch's header itself.
		return Reply{Response: append([]byte(nil), h.field...)}
	}
	reply := Reply{Response: h.field, rest: result.Reply}
	if reply.Size() > LargeReplyBytes {
		return reply
	}
	return reply.Encoded()
}
