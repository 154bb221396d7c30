//go:build system && unix

package e2e

import (
	"net/http/httptrace"
	"sync"
	"syscall"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
)

// A leader that wakes after more than a TTL believes that it leads, and that
// every lease is overdue. It must act on neither belief (etcd-io/etcd#15247).
func TestAFrozenLeaderRevokesNothingAndConfirmsNothing(t *testing.T) {
	t.Parallel()
	c, ctx, ttl := newCluster(t), t.Context(), durationpb.New(5*time.Second)
	holderToken, otherToken := c.addAgent("holder"), c.addAgent("other")
	old, epoch, followers := c.leader()

	holder := c.connect(holderToken)
	lease := must(holder.Lease(ctx, &api.OpenLeaseRequest{Ttl: ttl}))(t)
	must(holder.Send(ctx, &api.SendRequest{To: []string{"holder"}, Work: true}))(t)
	task := must(lease.Take(ctx, &api.TakeRequest{}))(t).Deliveries[0]
	other := c.connect(otherToken, followers...)
	closed := &api.Meta{LeaseId: must(other.OpenLease(ctx, &api.OpenLeaseRequest{Ttl: durationpb.New(time.Hour)}))(t).Lease.Id}
	parent := must(other.Put(ctx, &api.PutRequest{Key: "k", Value: "old", Parent: new(uint64)}))(t).Entry.Revision

	old.signal(syscall.SIGSTOP)
	eventually(t, "a successor leads", func() bool { return must(other.GetCaller(ctx, &api.GetCallerRequest{}))(t).Header.Epoch > epoch })
	must(other.CloseLease(ctx, &api.CloseLeaseRequest{Meta: closed}))(t)
	must(other.Put(ctx, &api.PutRequest{Key: "k", Value: "new", Parent: &parent}))(t)
	// Once a lease that nobody renews has ended, the freeze has outlasted a TTL.
	must(other.OpenLease(ctx, &api.OpenLeaseRequest{Ttl: ttl}))(t)
	eventually(t, "a lease that nobody renews has ended", func() bool {
		return must(other.GetCaller(ctx, &api.GetCallerRequest{}))(t).Agent.GetLease() == nil
	})

	// By the old leader's own state, each of these would succeed.
	read := &api.GetResponse{}
	renewal := postToFrozen(t, old, otherToken, &api.RenewLeaseRequest{Meta: closed}, &api.RenewLeaseResponse{})
	write := postToFrozen(t, old, otherToken, &api.PutRequest{Key: "k", Value: "lost", Parent: &parent}, &api.PutResponse{})
	get := postToFrozen(t, old, otherToken, &api.GetRequest{Key: "k"}, read)
	old.signal(syscall.SIGCONT)
	if err := <-renewal; api.ReasonOf(err) != api.ReasonLeaseExpired && !isNoAnswer(api.ReasonOf(err)) {
		t.Errorf("renewing a closed lease on the old leader gave the error %v", err)
	}
	if err := <-write; api.ReasonOf(err) != api.ReasonConflict && !isNoAnswer(api.ReasonOf(err)) {
		t.Errorf("writing over a stale parent on the old leader gave the error %v", err)
	}
	if err := <-get; read.Entry.GetValue() != "new" && !isNoAnswer(api.ReasonOf(err)) {
		t.Errorf("reading on the old leader gave {%v} and the error %v", read, err)
	}

	c.awaitHealthy()
	viaOld := c.connect(holderToken, old)
	if renewed, err := viaOld.RenewLease(ctx, &api.RenewLeaseRequest{Meta: lease.Meta()}); err != nil || renewed.Header.Epoch <= epoch {
		t.Errorf("the lease that was renewed throughout gave {%v} and the error %v", renewed, err)
	}
	// A client that was late by its own clock hands its work back, which costs no attempt. A revocation would.
	if now := must(viaOld.GetMessage(ctx, &api.GetMessageRequest{MessageId: task.MessageId}))(t).Deliveries[0]; now.Attempt != 1 ||
		now.Fence != task.Fence && lease.Holding(task.Fence).Err() == nil {
		t.Errorf("the task was taken from its holder: %v", now)
	}
	if value := must(viaOld.Get(ctx, &api.GetRequest{Key: "k"}))(t).Entry.Value; value != "new" {
		t.Errorf("the key holds %q, not the successor's write", value)
	}
}

// postToFrozen returns once the request is in the node's socket, so that it is the first thing that the node meets.
func postToFrozen(t *testing.T, n *node, token string, request, reply proto.Message) <-chan error {
	t.Helper()
	written, answer := make(chan struct{}), make(chan error, 1)
	wrote := sync.OnceFunc(func() { close(written) })
	ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{WroteRequest: func(httptrace.WroteRequestInfo) { wrote() }})
	go func() { answer <- n.post(ctx, token, request, reply) }()
	select {
	case <-written:
	case err := <-answer:
		t.Fatalf("a frozen node answered, with the error %v", err)
	}
	return answer
}
