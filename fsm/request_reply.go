package fsm

import (
	"fmt"

	"google.golang.org/protobuf/proto"
)

// Reply is a response without its header. Until it is encoded it shares its bodies with the state, so a thousand
// replies that carry one message hold one copy of it. It is immutable, and needs no lock.
type Reply struct {
	// Either data is the encoded response, or message is the response and size is its encoded size.
	data    []byte
	message proto.Message
	size    int
}

func replyOf(response proto.Message) Reply {
	return Reply{message: response, size: proto.Size(response)}
}

// Size returns how many bytes AppendTo adds.
func (r Reply) Size() int {
	return len(r.data) + r.size
}

// AppendTo encodes the reply.
func (r Reply) AppendTo(data []byte) []byte {
	if r.message == nil {
		return append(data, r.data...)
	}
	data, err := proto.MarshalOptions{Deterministic: true, UseCachedSize: true}.MarshalAppend(data, r.message)
	if err != nil {
		panic(fmt.Sprintf("fsm: encode %T: %v", r.message, err))
	}
	return data
}
