package client

import (
	"context"
	"fmt"
	"strings"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/pipeline"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/wire"
)

const (
	// minReplyTimeout is longer than a node's own wait for an election. The caller then gets that node's definite refusal,
	// not an unknown outcome.
	minReplyTimeout = 4 * time.Second
	cancelGrace     = time.Second
)

// attempt sends the request once.
func (k *call) attempt(ctx context.Context, via route, res response, isRetry bool) error {
	payload, err := k.encode(isRetry)
	if err != nil {
		return err
	}
	reply, err := k.exchange(ctx, via, payload, res)
	if err != nil {
		return err
	}
	header := reply.Error.GetHeader()
	if reply.Error == nil {
		if err := proto.Unmarshal(reply.Response, res); err != nil {
			return refuse.Unknown(via.to.url + " sent a reply that cannot be read")
		}
		header = res.GetHeader()
	}
	if header != nil {
		k.client.nodes.gotReply.Store(true)
	}
	latest := k.client.observe(header)
	if !latest && !k.acceptsStale() && (reply.Error == nil || isDecision(reply.Error)) {
		return refuse.Unknown(fmt.Sprintf("%s answered from epoch %d, which has ended", via.to.url, header.GetEpoch()))
	}
	if reply.Error != nil {
		return reply.Error
	}
	if status, ok := res.(*api.GetStatusResponse); ok && status.Coordinator == "" {
		// This node is cut off, and another may not be.
		k.client.nodes.failOver(via.to)
	}
	return nil
}

// exchange returns a node's reply, or the error of ctx.
func (k *call) exchange(ctx context.Context, via route, payload []byte, res response) (*api.PipelineReply, error) {
	id, replies := k.send(via, payload)
	timer := time.NewTimer(k.wait + pipeline.Quiet)
	defer timer.Stop()
	replyTimeout := min(max(k.client.config.Timeout, minReplyTimeout), maxWait)
	for left := replyTimeout - pipeline.Quiet; ctx.Err() == nil; left -= pipeline.Quiet {
		select {
		case reply := <-replies:
			return reply, nil
		case <-timer.C:
			if left <= 0 {
				via.Cancel(id)
				return &api.PipelineReply{Error: refuse.Unknown(via.to.url + " took the call and did not answer")}, nil
			}
			via.Probe()
			timer.Reset(min(left, pipeline.Quiet))
		case <-ctx.Done():
		}
	}
	via.Cancel(id)
	_, isUnary := via.link.(*unaryLink)
	if k.isCommand && k.wait > 0 && isUnary {
		return k.withdraw(ctx, via, res)
	}
	// A node answers a cancelled wait at once, either to say that nothing happened or with the work that the call took.
	if k.isCommand && k.wait > 0 {
		timer.Reset(cancelGrace)
		select {
		case reply := <-replies:
			if reason := reply.Error.GetReason(); reason == api.ReasonCallCancelled || reason == api.ReasonNoCoordinator {
				return nil, ctx.Err()
			}
			return reply, nil
		case <-timer.C:
		}
	}
	k.mayHaveApplied = k.isCommand
	return nil, ctx.Err()
}

func (k *call) send(via route, payload []byte) (id uint64, _ <-chan *api.PipelineReply) {
	replies := make(chan *api.PipelineReply, 1)
	operation := strings.TrimSuffix(string(k.req.ProtoReflect().Descriptor().Name()), "Request")
	return via.Call(&api.PipelineCall{Operation: operation, Request: payload}, func(r *api.PipelineReply) { replies <- r }), replies
}

// withdraw learns the outcome of a waiting command whose unary request was dropped, by sending the same call with no wait.
// If the first took something, this replays it. If not, this stores an outcome, so the first can take nothing later.
func (k *call) withdraw(ctx context.Context, via route, res response) (*api.PipelineReply, error) {
	k.withdrawn = true
	payload, err := k.encode(true)
	if err != nil {
		return nil, err
	}
	id, replies := k.send(via, payload)
	defer via.Cancel(id)
	select {
	case reply := <-replies:
		if foundNothing(reply, res) {
			return nil, ctx.Err()
		}
		if reply.Error == nil || reply.Error.Header != nil && isDecision(reply.Error) {
			return reply, nil
		}
	case <-time.After(cancelGrace):
	}
	k.mayHaveApplied = true
	return nil, ctx.Err()
}

// foundNothing reports whether a reply is one after which its command would have gone on waiting.
func foundNothing(reply *api.PipelineReply, res response) bool {
	if reply.Error != nil {
		return reply.Error.Reason == api.ReasonClaimHeld
	}
	found, delivers := res.(interface{ GetDeliveries() []*api.Delivery })
	return delivers && proto.Unmarshal(reply.Response, res) == nil && len(found.GetDeliveries()) == 0
}

func (k *call) acceptsStale() bool {
	switch req := k.req.(type) {
	case *api.DescribeRequest, *api.GetStatusRequest:
		return true
	case interface{ GetStale() bool }:
		return req.GetStale()
	}
	return false
}

// encode appends the client's part of meta to the request, which protobuf
// merges with the caller's. The caller's message is never changed.
func (k *call) encode(isRetry bool) ([]byte, error) {
	req, given, seen := k.req, k.req.GetMeta(), k.client.session.view()
	if isRetry && k.wait > 0 {
		req = proto.CloneOf(req)
		left := durationpb.New(max(k.wait-time.Since(k.start), 0))
		if k.withdrawn {
			left = durationpb.New(0)
		}
		req.ProtoReflect().Set(req.ProtoReflect().Descriptor().Fields().ByName("wait"),
			protoreflect.ValueOfMessage(left.ProtoReflect()))
	}
	meta := &api.Meta{Call: k.id}
	if given.GetClusterId() == "" {
		meta.ClusterId = seen.clusterID
	}
	if given.GetEpoch() == 0 && !k.acceptsStale() {
		meta.Epoch = seen.epoch
	}
	if given.GetSwarm() == "" {
		meta.Swarm = k.client.config.Swarm
	}
	metaBytes := proto.Size(meta)
	payload, err := proto.MarshalOptions{}.MarshalAppend(make([]byte, 0, proto.Size(req)+metaBytes+4), req)
	if err == nil {
		payload = protowire.AppendVarint(protowire.AppendTag(payload, 1, protowire.BytesType), uint64(metaBytes))
		payload, err = proto.MarshalOptions{}.MarshalAppend(payload, meta)
	}
	if err != nil {
		return nil, refuse.Invalid("the request cannot be encoded (%v); send text as UTF-8, and other bytes as base64", err)
	}
	if len(payload) > wire.MaxRequestBytes {
		return nil, wire.RequestTooLarge()
	}
	return payload, nil
}
