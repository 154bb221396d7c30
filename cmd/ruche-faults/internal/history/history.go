// Package history records what clients asked and were told, and what was done to
// the cluster meanwhile. Package check evaluates it.
package history

import (
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
)

// The reasons for a call that got no answer.
const (
	// ReasonUnreachable means that no connection was made, so nothing was sent.
	ReasonUnreachable = "UNREACHABLE"
	ReasonNoReply     = "NO_REPLY"
)

// Final is the process that reads the whole state once the faults have ended.
const Final = "final"

// Now reads the monotonic clock, which all processes share.
func Now() time.Duration {
	var now unix.Timespec
	// It fails only for a clock that does not exist.
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now)
	return time.Duration(now.Nano())
}

// Op is one attempt at one call. It has a response or an error.
type Op struct {
	Process, Agent, Node string
	Start, End           time.Duration
	Request, Response    proto.Message
	Err                  *api.Error
}

// Name returns the operation's name, such as Put.
func (o *Op) Name() string {
	return strings.TrimSuffix(string(proto.MessageName(o.Request).Name()), "Request")
}

// Header returns nil if no node answered.
func (o *Op) Header() *api.Header {
	if reply, ok := o.Response.(interface{ GetHeader() *api.Header }); ok {
		return reply.GetHeader()
	}
	return o.Err.GetHeader()
}

// Unknown reports whether the call may or may not have applied.
func (o *Op) Unknown() bool {
	return o.Err != nil && o.Err.Applied != api.Applied_APPLIED_NO
}

// Hold says that a holder believed, by its own clock, that it had a resource. A later Hold
// of the same fence extends that or, with LetGo set, ends it at Until.
type Hold struct {
	Resource    string
	Fence       uint64
	From, Until time.Duration
	LetGo       bool
}

// Window is the time during which one fault was active.
type Window struct {
	Fault, Detail string
	Start, End    time.Duration
}

// Incident is a violation seen outside the calls, such as a crash. Check names the check that reports it.
type Incident struct {
	Check, Text string
}

// History is safe to add to from many goroutines. Read it only when all have ended.
type History struct {
	Start, End time.Duration
	Ops        []*Op
	Holds      []Hold
	Windows    []Window
	Incidents  []Incident

	mu sync.Mutex
}

// Record holds one thing that happened.
type Record struct {
	Op       *Op       `json:"op,omitempty"`
	Hold     *Hold     `json:"hold,omitempty"`
	Window   *Window   `json:"window,omitempty"`
	Incident *Incident `json:"incident,omitempty"`
}

// Add keeps a record.
func (h *History) Add(r Record) {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case r.Op != nil:
		h.Ops = append(h.Ops, r.Op)
	case r.Hold != nil:
		h.Holds = append(h.Holds, *r.Hold)
	case r.Window != nil:
		h.Windows = append(h.Windows, *r.Window)
	case r.Incident != nil:
		h.Incidents = append(h.Incidents, *r.Incident)
	}
}

// Calls yields each attempt at one operation, with its request, and its response or nil.
func Calls[Req, Res proto.Message](h *History, visit func(*Op, Req, Res)) {
	for _, op := range h.Ops {
		if req, ok := op.Request.(Req); ok {
			res, _ := op.Response.(Res)
			visit(op, req, res)
		}
	}
}
