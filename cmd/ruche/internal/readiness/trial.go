package readiness

import (
	"context"
	"errors"
	"fmt"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/rpcerror"
	"github.com/ruchehq/ruche/internal/wire"
)

const callTimeout = 10 * time.Second

// trial is one attempt at one rule. After its first failure, calls and expectations do nothing, so a rule needs no error handling.
type trial struct {
	*checker
	ctx context.Context
	// prefix keeps its agents and keys apart from those of other trials.
	prefix   string
	evidence []string
	failed   bool
	// retryable is set if an election or a lost reply may be why it failed.
	retryable bool
	epoch     uint64
}

// caller is someone with a token, at one node.
type caller struct {
	*trial
	name, token, url string
}

func (t *trial) operator() caller {
	return caller{t, "the operator", t.Token, t.URL}
}

func (t *trial) anonymous() caller {
	return caller{t, "a caller with no token", "", t.URL}
}

func (t *trial) agent(name string, groups ...string) caller {
	return t.add(name, &api.AddAgentRequest{Groups: groups})
}

func (t *trial) add(name string, req *api.AddAgentRequest) caller {
	c := caller{trial: t, name: t.prefix + name, url: t.URL}
	c.token, req.TokenHash = client.NewToken()
	req.Name = c.name
	must[api.AddAgentResponse](t.operator(), req)
	return c
}

func (t *trial) fail(format string, args ...any) {
	if !t.failed {
		t.failed, t.evidence = true, append(t.evidence, "FAILED: "+wire.HideTokens(fmt.Sprintf(format, args...)))
	}
}

// expect takes a sentence that is true if the rule holds, and keeps it as evidence.
func (t *trial) expect(holds bool, format string, args ...any) {
	if !holds {
		t.fail("it is not so that "+format, args...)
	} else if !t.failed {
		t.evidence = append(t.evidence, fmt.Sprintf(format, args...))
	}
}

type request[R any] interface {
	*R
	proto.Message
}

// try makes one plain RPC. The Go client would retry, add replay and adopt epochs, and so hide what is being checked.
func try[Res, Req any, R request[Req]](c caller, req R) (*Res, error) {
	return post[Res](c, pathOf(req), req)
}

func pathOf(req proto.Message) string {
	for _, method := range wire.Methods() {
		if method.Input() == req.ProtoReflect().Descriptor() {
			return wire.Path(method)
		}
	}
	panic("readiness: no RPC takes " + req.ProtoReflect().Descriptor().Name())
}

func post[Res, Req any, R request[Req]](c caller, path string, req R) (*Res, error) {
	if c.failed {
		return new(Res), errors.New("the trial has failed")
	}
	fields := req.ProtoReflect()
	meta := fields.Mutable(fields.Descriptor().Fields().ByName("meta")).Message()
	meta.Set(meta.Descriptor().Fields().ByName("swarm"), protoreflect.ValueOfString(c.swarm))
	call := connect.NewRequest((*Req)(req))
	if c.token != "" {
		call.Header().Set("Authorization", "Bearer "+c.token)
	}
	ctx, cancel := context.WithTimeout(c.ctx, callTimeout)
	defer cancel()
	res, err := connect.NewClient[Req, Res](c.http, c.url+path).CallUnary(ctx, call)
	if err == nil {
		c.trackEpoch(any(res.Msg).(interface{ GetHeader() *api.Header }).GetHeader())
		return res.Msg, nil
	}
	refusal := rpcerror.Unwrap(err)
	if refusal == nil {
		refusal = refuse.With(api.ReasonNoCoordinator, "%s gave no answer: %v", c.url, err)
	}
	c.trackEpoch(refusal.Header)
	switch refusal.Reason {
	case api.ReasonNoCoordinator, api.ReasonOutcomeUnknown, api.ReasonOverloaded:
		c.retryable = true
	}
	return new(Res), refusal
}

func (t *trial) trackEpoch(header *api.Header) {
	t.retryable = t.retryable || t.epoch != 0 && header.GetEpoch() > t.epoch
	t.epoch = max(t.epoch, header.GetEpoch())
}

// must returns an empty reply if the call failed.
func must[Res, Req any, R request[Req]](c caller, req R) *Res {
	res, err := try[Res](c, req)
	if err != nil {
		c.fail("%s from %s got %v", req.ProtoReflect().Descriptor().Name(), c.name, err)
	}
	return res
}

// detail is what a rule may ask of a refusal that it expected.
type detail interface {
	GetHeader() *api.Header
	GetConflicts() []*api.Conflict
}

// refused expects a refusal with this reason. what describes the attempt, for the evidence.
func refused[Req any, R request[Req]](c caller, req R, reason, what string) detail {
	// Every reply begins with its header, as this one does.
	_, err := try[api.ReleaseResponse](c, req)
	return c.expectRefusal(err, reason, what)
}

func (t *trial) expectRefusal(err error, reason, what string) detail {
	refusal, _ := errors.AsType[*api.Error](err)
	switch {
	case err == nil:
		t.fail("%s succeeded, and should get %s", what, reason)
	case refusal.GetReason() != reason:
		t.fail("%s should get %s, and got %v", what, reason, err)
	}
	t.expect(true, "%s got %s", what, reason)
	return refusal
}

// first returns nil for an empty list.
func first[T any](list []*T) *T {
	if len(list) == 0 {
		return nil
	}
	return list[0]
}
