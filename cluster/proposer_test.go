package cluster_test

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cluster"
	"github.com/ruchehq/ruche/tests/testcluster"
)

func TestWaitingCommandsShareAnEntry(t *testing.T) {
	c := start(t, testcluster.Options{Nodes: 1})
	node := c.Leader()
	_, before := node.Running.Log()
	const commands = 2000
	var replies []<-chan cluster.Reply
	node.Running.HoldingState(func() {
		for i := range commands {
			replies = append(replies, submit(t, node, c.OperatorToken, create(fmt.Sprint(i), "")))
		}
	})
	for _, reply := range replies {
		if err := (<-reply).Err; err != nil {
			t.Fatal(err)
		}
	}
	if _, after := node.Running.Log(); after-before > commands/20 {
		t.Fatalf("%d commands took %d entries", commands, after-before)
	}
}

func TestAStrangersCommandIsNotLogged(t *testing.T) {
	c := start(t, testcluster.Options{Nodes: 1})
	reply := <-submitToLeader(t, c, "no such token", create("stranger", "was here"))
	if reply.Err.GetReason() != api.ReasonUnauthenticated {
		t.Fatalf("got %+v", reply)
	}
	if fileHolds(t, c.Nodes[0], "was here") {
		t.Fatal("the command is in the log")
	}
	writeKeys(t, c.Operator, "member", 1)
	if !fileHolds(t, c.Nodes[0], valueOf("member0")) || fileHolds(t, c.Nodes[0], c.OperatorToken) {
		t.Fatal("the log must hold a member's command, and not its token")
	}
}

func TestAReadByItselfIsNotLogged(t *testing.T) {
	c := start(t, testcluster.Options{Nodes: 3})
	writeKeys(t, c.Operator, "k", 1)
	// On a busy machine the heartbeats can be late, and the read then takes an entry.
	c.Eventually("a read to leave the log as it is", func() bool {
		leader := c.Leader().Running
		_, before := leader.Log()
		checkKeys(t, c.Operator, "k", 1)
		_, after := leader.Log()
		return after == before
	})
}

func TestWaits(t *testing.T) {
	c := start(t, testcluster.Options{Nodes: 1})
	long := durationpb.New(time.Minute)
	// A read that has been answered was batched with or after the wait, which is thus parked.
	parked := func(t *testing.T, token string, req proto.Message) <-chan cluster.Reply {
		replies := submitToLeader(t, c, token, req)
		c.Status()
		if len(replies) > 0 {
			t.Fatalf("it did not wait: %+v", <-replies)
		}
		return replies
	}

	t.Run("a send wakes its recipient", func(t *testing.T) {
		replies := parked(t, c.AddAgent("woken"), &api.FetchRequest{Wait: long})
		if _, err := c.Operator.Send(t.Context(), &api.SendRequest{To: []string{"woken"}, Body: "hello"}); err != nil {
			t.Fatal(err)
		}
		var fetched api.FetchResponse
		if err := proto.Unmarshal((<-replies).Response, &fetched); err != nil || len(fetched.Deliveries) != 1 {
			t.Fatalf("got %v, %v", &fetched, err)
		}
	})

	t.Run("it ends empty, and that outcome replays", func(t *testing.T) {
		agent := c.Connect(c.AddAgent("idle"))
		call := &api.Call{Client: "test", Sequence: 1}
		fetch := &api.FetchRequest{Meta: &api.Meta{Call: call}, Wait: durationpb.New(50 * time.Millisecond)}
		if first, err := agent.Fetch(t.Context(), fetch); err != nil || len(first.Deliveries) > 0 {
			t.Fatalf("got %v, %v", first, err)
		}
		if _, err := c.Operator.Send(t.Context(), &api.SendRequest{To: []string{"idle"}}); err != nil {
			t.Fatal(err)
		}
		if again, err := agent.Fetch(t.Context(), fetch); err != nil || len(again.Deliveries) > 0 || !again.Header.Replayed {
			t.Fatalf("got %v, %v", again, err)
		}
	})

	t.Run("revoking ends it", func(t *testing.T) {
		replies := parked(t, c.AddAgent("revoked"), &api.TakeRequest{Wait: long})
		if _, err := c.Operator.RevokeAgent(t.Context(), &api.RevokeAgentRequest{Name: "revoked"}); err != nil {
			t.Fatal(err)
		}
		if reply := <-replies; reply.Err.GetReason() != api.ReasonUnauthenticated {
			t.Fatalf("got %+v", reply)
		}
	})

	t.Run("a caller that has gone takes nothing", func(t *testing.T) {
		token := c.AddAgent("gone")
		var replies <-chan cluster.Reply
		t.Run("caller", func(t *testing.T) { replies = parked(t, token, &api.TakeRequest{Wait: long}) })
		<-replies
		if _, err := c.Operator.Send(t.Context(), &api.SendRequest{To: []string{"gone"}, Work: true}); err != nil {
			t.Fatal(err)
		}
		if taken, err := c.Connect(token).Take(t.Context(), &api.TakeRequest{}); len(taken.GetDeliveries()) != 1 {
			t.Fatalf("got %v, %v", taken, err)
		}
	})

	t.Run("ticks expire a lease with no other traffic", func(t *testing.T) {
		worker := c.Connect(c.AddAgent("worker"))
		if _, err := c.Operator.Send(t.Context(), &api.SendRequest{To: []string{"worker"}, Work: true}); err != nil {
			t.Fatal(err)
		}
		for attempt := uint32(1); attempt <= 2; attempt++ {
			taken, err := worker.Take(t.Context(), &api.TakeRequest{Ttl: durationpb.New(time.Second), Wait: long})
			if len(taken.GetDeliveries()) != 1 || taken.Deliveries[0].Attempt != attempt {
				t.Fatalf("got %v, %v", taken, err)
			}
		}
	})

	t.Run("the end of the epoch ends it, as not applied", func(t *testing.T) {
		replies := parked(t, c.AddAgent("last"), &api.FetchRequest{Wait: long})
		stop(t, c.Nodes[0])
		if err := (<-replies).Err; err.GetReason() != api.ReasonNoCoordinator || err.GetApplied() != api.Applied_APPLIED_NO {
			t.Fatalf("got %v", err)
		}
	})
}

func TestWaitingTakersAreServedInTurn(t *testing.T) {
	c := start(t, testcluster.Options{Nodes: 1})
	const takers = 5
	take := &api.TakeRequest{Queue: "q", Wait: durationpb.New(time.Minute)}
	var waiting []<-chan cluster.Reply
	for i := range takers {
		waiting = append(waiting, submitToLeader(t, c, c.AddAgent(fmt.Sprint("w", i)), take))
		c.Status()
	}
	send := func() {
		if _, err := c.Operator.Send(t.Context(), &api.SendRequest{To: []string{"queue:q"}}); err != nil {
			t.Fatal(err)
		}
	}
	for i, replies := range waiting {
		// Each change to an agent wakes its taker in vain, which must not cost it its place.
		update := &api.UpdateAgentRequest{Name: fmt.Sprint("w", i), AddGroups: []string{"g"}}
		if _, err := c.Operator.UpdateAgent(t.Context(), update); err != nil {
			t.Fatal(err)
		}
		c.Status()
		send()
		var taken api.TakeResponse
		if err := proto.Unmarshal((<-replies).Response, &taken); err != nil || len(taken.Deliveries) != 1 {
			t.Fatalf("taker %d got %v, %v", i, &taken, err)
		}
	}
}

func TestLargeReadsDoNotHoldUpAWrite(t *testing.T) {
	c := start(t, testcluster.Options{Nodes: 1})
	node := c.Leader()
	const readers, size = 64, 1 << 20
	if _, err := c.Operator.Put(t.Context(), create("large", strings.Repeat("x", size))); err != nil {
		t.Fatal(err)
	}
	// The write arrives as the first read is answered. The channel shows the order of the answers.
	sizes, write := make(chan int, readers+1), prepare(t, c.OperatorToken, create("small", ""))
	note := func(reply cluster.Reply) { sizes <- len(reply.Response) }
	submitWrite := sync.OnceFunc(func() { node.Running.Submit(t.Context(), "", write, note) })
	node.Running.HoldingState(func() {
		for range readers {
			node.Running.Submit(t.Context(), "", prepare(t, c.OperatorToken, &api.GetRequest{Key: "large"}), func(reply cluster.Reply) {
				submitWrite()
				note(reply)
			})
		}
	})
	for i := range readers + 1 {
		if got := <-sizes; got == 0 || got < size && i > readers/4 {
			t.Fatalf("answer %d has %d bytes", i+1, got)
		}
	}
}

func TestOnlyAMembersSmallRenewalGetsTheReservedRoom(t *testing.T) {
	c := start(t, testcluster.Options{Nodes: 1})
	token := c.AddAgent("member")
	for name, test := range map[string]struct {
		token   string
		padding int
		want    bool
	}{
		"member":   {token, 0, true},
		"stranger": {"no such token", 0, false},
		"padded":   {token, 1 << 20, false},
	} {
		renewal := prepare(t, test.token, &api.RenewLeaseRequest{Meta: &api.Meta{LeaseId: 1}})
		renewal.Bytes += test.padding
		if got := c.Leader().Running.HasPriority(renewal); got != test.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestCostlyCommandsRunInOrderAndLetRenewalsGoBetweenThem(t *testing.T) {
	c := start(t, testcluster.Options{Nodes: 1})
	c.AddGroup("crowd", 1000)
	token := c.AddNeighbour("neighbour")
	lease := must(c.Connect(token).OpenLease(t.Context(), &api.OpenLeaseRequest{Ttl: durationpb.New(5 * time.Minute)}))(t)
	renewal := prepare(t, token, &api.RenewLeaseRequest{Meta: &api.Meta{LeaseId: lease.Lease.Id}})
	costly := &api.CommitRequest{}
	for range 10 {
		costly.Steps = append(costly.Steps, &api.Step{Step: &api.Step_Send{Send: &api.SendRequest{To: []string{"group:crowd"}}}})
	}

	// A renewal arrives as each command is answered.
	const commands, renewed = 5, -1
	type answer struct {
		call  int
		entry uint64
	}
	node, answers := c.Leader().Running, make(chan answer, 2*commands)
	note := func(call int, reply cluster.Reply) {
		if reply.Err != nil {
			t.Error(reply.Err)
		}
		_, entry := node.Log()
		answers <- answer{call, entry}
	}
	node.HoldingState(func() {
		for i := range commands {
			node.Submit(t.Context(), "default", prepare(t, c.OperatorToken, costly), func(reply cluster.Reply) {
				note(i, reply)
				node.Submit(t.Context(), "neighbour", renewal, func(reply cluster.Reply) { note(renewed, reply) })
			})
		}
	})
	var last uint64
	for i := range commands {
		command, renewal := <-answers, <-answers
		if command.call != i || renewal.call != renewed || command.entry <= last || renewal.entry <= command.entry {
			t.Fatalf("after entry %d came %+v and %+v", last, command, renewal)
		}
		last = renewal.entry
	}
}

func TestACrowdOfStaleReadsWaitsInTurnAndNotAtTheLock(t *testing.T) {
	c := start(t, testcluster.Options{Nodes: 1})
	node, token := c.Leader().Running, c.AddNeighbour("neighbour")
	must(c.Operator.Put(t.Context(), create("large", strings.Repeat("x", 1<<20))))(t)
	const crowd = 200
	swarms := make(chan string, crowd+1)
	read := func(swarm, token string) {
		get := prepare(t, token, &api.GetRequest{Key: "large", Stale: true})
		node.ReadStale(t.Context(), swarm, get, func(_ cluster.Reply, answered bool) {
			if !answered {
				t.Error("a read was left to the coordinator")
			}
			swarms <- swarm
		})
	}
	node.HoldingState(func() {
		for range crowd {
			read("default", c.OperatorToken)
		}
		read("neighbour", token)
	})
	for i := range crowd + 1 {
		if <-swarms == "neighbour" && i > crowd/4 {
			t.Errorf("the neighbour's read was behind %d of the crowd's", i)
		}
	}
}
