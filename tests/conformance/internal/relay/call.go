package relay

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/wire"
)

// Call is the record of one attempt at a request.
type Call struct {
	Time      time.Time
	Node      *api.Endpoint
	Operation string
	// Request is empty if it could not be decoded. The node then refuses it.
	Request proto.Message
	Fault   Fault
	Reply
	// Ended is set once the client has had an answer, or will get none.
	Ended bool
}

// Reply is what the node answered, whether or not the client got it. It is the zero value until then.
type Reply struct {
	Response proto.Message
	// Reason is set if the node refused.
	Reason string
}

// Answered reports whether the node has answered.
func (r Reply) Answered() bool {
	return r.Response != nil || r.Reason != ""
}

// Meta returns the request's meta, or nil.
func (c Call) Meta() *api.Meta {
	return c.Request.(interface{ GetMeta() *api.Meta }).GetMeta()
}

func (c Call) String() string {
	answer := "no answer"
	if c.Answered() {
		answer = cmp.Or(c.Reason, "ok")
	}
	return fmt.Sprintf("%s %s %s {%.300s}: %s%v", c.Time.Format("15:04:05.000"), c.Node.Node, c.Operation, fmt.Sprint(c.Request), answer, c.Fault)
}

// methods maps each operation's name to its RPC.
var methods = func() map[string]protoreflect.MethodDescriptor {
	byName := map[string]protoreflect.MethodDescriptor{}
	for _, method := range wire.Methods() {
		byName[string(method.Name())] = method
	}
	return byName
}()

func newMessage(kind protoreflect.MessageDescriptor) proto.Message {
	found, err := protoregistry.GlobalTypes.FindMessageByName(kind.FullName())
	if err != nil {
		panic(err)
	}
	return found.New().Interface()
}

// Fault is what the relay does to a call. The zero value passes it on.
type Fault struct {
	// LoseRequest breaks the connection instead of calling the node, and LoseReply breaks it once the node has answered.
	LoseRequest, LoseReply bool
	// BadGateway replaces the node's answer with a proxy's error page. On a stream it is LoseReply.
	BadGateway bool
	// Refuse answers with this reason instead of calling the node.
	Refuse string
	// Repeat sends the node a second copy at the same time.
	Repeat bool
	// Delay keeps the request from the node until it is closed. Hold does the same for whatever the client is to get.
	Delay, Hold <-chan struct{}
}

func (f Fault) String() (text string) {
	note := func(applies bool, what string) {
		if applies {
			text += ", " + what
		}
	}
	note(f.Repeat, "repeated")
	note(f.Delay != nil, "delayed")
	note(f.Hold != nil, "held")
	note(f.LoseRequest, "request lost")
	note(f.LoseReply, "reply lost")
	note(f.BadGateway, "replaced by a 502")
	note(f.Refuse != "", "the relay answered "+f.Refuse)
	return text
}

// Rule picks the fault for a call that has just arrived. It sees one call at a time, and must not call the relay.
type Rule func(Call) Fault

// Match picks calls.
type Match func(Call) bool

// Any matches every call.
func Any(Call) bool { return true }

// Faulted matches the calls to which the relay did something.
func Faulted(call Call) bool { return call.Fault != Fault{} }

// Op matches the calls of these operations.
func Op(names ...string) Match {
	return func(call Call) bool { return slices.Contains(names, call.Operation) }
}

// Next gives the next calls that match one fault each, and passes the rest.
func Next(match Match, faults ...Fault) Rule {
	return func(call Call) (fault Fault) {
		if len(faults) > 0 && match(call) {
			fault, faults = faults[0], faults[1:]
		}
		return fault
	}
}

// Every gives a fault to each call that matches.
func Every(match Match, fault Fault) Rule {
	return func(call Call) Fault {
		if match(call) {
			return fault
		}
		return Fault{}
	}
}

// Else applies the second rule to the calls that the first passes.
func (first Rule) Else(second Rule) Rule {
	return func(call Call) Fault {
		if fault := first(call); fault != (Fault{}) {
			return fault
		}
		return second(call)
	}
}
