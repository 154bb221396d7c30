package workload

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cmd/ruche-faults/internal/history"
	"github.com/ruchehq/ruche/cmd/ruche-faults/internal/rig"
	"github.com/ruchehq/ruche/internal/sleep"
)

const (
	callTimeout = 1500 * time.Millisecond
	// failureDelay keeps a caller from spinning on a node that is down.
	failureDelay = 30 * time.Millisecond
)

// caller is one process that makes plain calls to one node, and records each attempt. Unlike
// the client library it retries and discards nothing, and it stays with a node that is cut off.
type caller struct {
	*Workload
	process, agent string
	random         *rand.Rand
	node           *rig.Node
	epoch          uint64
	count          int
}

func (w *Workload) newCaller(agent string) *caller {
	w.callers++
	members := w.rig.Members()
	return &caller{
		Workload: w, process: fmt.Sprint(agent, "-", w.callers), agent: agent,
		random: rand.New(rand.NewPCG(w.seed, uint64(w.callers))), node: members[w.callers%len(members)],
	}
}

// unique returns a text that no other call has.
func (c *caller) unique() string {
	c.count++
	return fmt.Sprint(c.process, "#", c.count)
}

func (c *caller) oneIn(n int) bool {
	return c.random.IntN(n) == 0
}

// meta sometimes names the epoch, and now and then one that has ended.
func (c *caller) meta() *api.Meta {
	switch {
	case c.oneIn(30) && c.epoch > 1:
		return &api.Meta{Epoch: c.epoch - 1}
	case c.oneIn(2):
		return &api.Meta{Epoch: c.epoch}
	}
	return &api.Meta{}
}

type request interface {
	proto.Message
	GetMeta() *api.Meta
}

// call makes one attempt. While the network is degraded, it or its reply may be dropped, delayed or duplicated.
func (c *caller) call(ctx context.Context, req request) *history.Op {
	op, fault := c.newOp(req), -1
	if c.degraded.Load() {
		fault = c.random.IntN(16)
	}
	switch fault {
	case 0:
		op.Err, op.End = noReply("the request was dropped"), history.Now()
	case 1:
		c.sendLater(c.random.Int64N(int64(2*time.Second)), req)
		op.Err, op.End = noReply("the request was delayed"), history.Now()
	case 2:
		c.send(ctx, c.node, op)
		op.Response, op.Err = nil, noReply("the reply was dropped")
	case 3:
		c.send(ctx, c.node, op)
		sleep.For(ctx, time.Duration(c.random.Int64N(int64(300*time.Millisecond))))
		op.End = history.Now()
	case 4, 5:
		// Only a key makes a second copy harmless.
		if req.GetMeta().GetIdempotencyKey() != "" {
			c.sendLater(c.random.Int64N(int64(2*time.Millisecond)), req)
		}
		fallthrough
	default:
		c.send(ctx, c.node, op)
	}
	c.record(op)
	c.epoch = max(c.epoch, op.Header().GetEpoch())
	if reason := op.Err.GetReason(); reason == history.ReasonUnreachable || op.Unknown() && c.oneIn(3) || c.oneIn(100) {
		members := c.rig.Members()
		c.node = members[c.random.IntN(len(members))]
		sleep.For(ctx, failureDelay)
	}
	return op
}

// callWithRetries sends a request that has an idempotency key until it has an outcome, at most four times.
func (c *caller) callWithRetries(ctx context.Context, req request) (op *history.Op) {
	for range 4 {
		op = c.call(ctx, req)
		if !op.Unknown() && op.Err.GetReason() != api.ReasonNoCoordinator || ctx.Err() != nil {
			break
		}
	}
	return op
}

// sendLater sends a request to any node after a delay in nanoseconds, while the caller goes on.
func (c *caller) sendLater(delay int64, req request) {
	members := c.rig.Members()
	op, node := c.newOp(req), members[c.random.IntN(len(members))]
	c.running.Go(func() {
		time.Sleep(time.Duration(delay))
		op.Start = history.Now()
		c.send(context.Background(), node, op)
		c.record(op)
	})
}

func (c *caller) newOp(req request) *history.Op {
	return &history.Op{Process: c.process, Agent: c.agent, Node: c.node.Slot, Start: history.Now(), Request: proto.Clone(req)}
}

func (w *Workload) record(op *history.Op) {
	w.rig.Observe(op.Header().GetEpoch(), op.Header().GetCoordinator())
	w.rig.History.Add(history.Record{Op: op})
}

func noReply(cause string) *api.Error {
	return &api.Error{Reason: history.ReasonNoReply, Message: cause, Applied: api.Applied_APPLIED_UNKNOWN}
}

// send fills in an op's outcome.
func (w *Workload) send(ctx context.Context, to *rig.Node, op *history.Op) {
	// The last calls get their outcomes too, so that none applies after the final read.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), callTimeout)
	defer cancel()
	err := w.post(ctx, to, op)
	op.Node, op.End = to.Slot, history.Now()
	if failure, ok := errors.AsType[*net.OpError](err); ok && failure.Op == "dial" {
		op.Err = &api.Error{Reason: history.ReasonUnreachable, Message: err.Error(), Applied: api.Applied_APPLIED_NO}
	} else if err != nil && !errors.As(err, &op.Err) {
		op.Err = noReply(err.Error())
	}
}

func (w *Workload) post(ctx context.Context, to *rig.Node, op *history.Op) error {
	body, err := proto.Marshal(op.Request)
	if err != nil {
		return err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, to.URL+paths[op.Name()], bytes.NewReader(body))
	if err != nil {
		return err
	}
	req.Header = http.Header{"Content-Type": {"application/proto"}, "Authorization": {"Bearer " + w.tokens[op.Agent]}}
	res, err := w.http.Do(req)
	if err != nil {
		return err
	}
	defer res.Body.Close()
	body, err = io.ReadAll(res.Body)
	if err != nil {
		return err
	}
	if res.StatusCode != http.StatusOK {
		return refusalIn(body)
	}
	response, err := history.Message(op.Name() + "Response")
	if err == nil {
		err = proto.Unmarshal(body, response)
	}
	if err == nil {
		op.Response = response
	}
	return err
}

func refusalIn(body []byte) error {
	var failure struct{ Details []struct{ Value string } }
	if refusal := (&api.Error{}); json.Unmarshal(body, &failure) == nil && len(failure.Details) == 1 {
		if data, err := base64.RawStdEncoding.DecodeString(failure.Details[0].Value); err == nil && proto.Unmarshal(data, refusal) == nil {
			return refusal
		}
	}
	return fmt.Errorf("the answer has no reason: %s", body)
}
