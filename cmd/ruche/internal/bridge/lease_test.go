package bridge_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/bridge"
	"github.com/ruchehq/ruche/internal/reach"
)

func TestAModelThatMakesNoCallKeepsItsWork(t *testing.T) {
	s := newSwarm(t)
	lead, idle := s.join("lead"), s.join("idle", ttl(time.Second))
	id := lead.assign("think")
	idle.ok("take", nil)
	idle.ok("claim", args{"paths": "src"})
	time.Sleep(20 * time.Second)
	lead.ok("status", nil, `idle: alive, no progress since \d\d:\d\d`, "held by idle", `idle: src/\*\*`)
	idle.ok("update_task", args{"id": id, "action": "complete"}, "is completed", "!LOST")
}

func TestALiveBridgeKeepsItsAgentAndADeadOneIsInheritedFrom(t *testing.T) {
	s := newSwarm(t)
	lead, first := s.join("lead"), s.join("ann")
	id := lead.assign("parse")
	first.ok("take", nil)
	first.ok("claim", args{"paths": "src"})
	first.ok("update_task", args{"id": id, "action": "progress", "text": "half done"})
	held := s.claims()[0].Fence

	second := s.join("ann")
	second.refused("status", nil, `LEASE_HELD: another session \("mcp .*"\) is acting as ann`)
	first.ok("status", nil, "parse")
	if s.claims()[0].Fence != held {
		t.Fatal("the second bridge moved the claim")
	}

	first.quit()
	second.ok("status", nil, `Your tasks.*\n.*"parse"`, `Your claims:\n- src/\*\*`, "!LOST")
	second.ok("take", nil, "You already hold", "> half done")
	lead.ok("list", args{"what": "assigned"}, "held by ann", "!offered again")
}

func TestABridgeOnAnotherMachineIsJudgedByItsRenewals(t *testing.T) {
	s := newSwarm(t)
	first, second := s.join("ann", elsewhere, ttl(12*time.Second)), s.join("ann")
	first.ok("claim", args{"paths": "src"})
	second.refused("status", nil, "LEASE_HELD")
	first.ok("status", nil, "Your claims")
	first.quit()
	second.ok("status", nil, `Your claims:\n- src`, "!LOST")
}

func TestAWorkersLeaseIsLeftAloneAndATakeoverIsToldOnce(t *testing.T) {
	s := newSwarm(t)
	ann := s.join("ann")
	ann.ok("claim", args{"paths": "src"})
	token, _ := s.tokens.Load("ann")
	worker := s.Connect(token.(string))
	opened := must(worker.OpenLease(t.Context(), &api.OpenLeaseRequest{Instance: "worker", Takeover: s.leases()[0].Id, Inherit: true}))(t)
	ann.refused("claim", args{"paths": "docs"}, "REPLACED: another process took over as ann")
	ann.refused("status", nil, `LEASE_HELD: another session \("worker"\)`)
	must(worker.CloseLease(t.Context(), &api.CloseLeaseRequest{Meta: &api.Meta{LeaseId: opened.Lease.Id}}))(t)
	ann.ok("status", nil, "You hold no task and no claim")
}

func TestWorkOutlastsABridgeForItsTTLAndTheLossIsTold(t *testing.T) {
	s := newSwarm(t)
	lead, ann := s.join("lead"), s.join("ann", ttl(2*time.Second))
	id := lead.assign("parse")
	ann.ok("take", nil)
	ann.ok("claim", args{"paths": "src"})
	ann.quit()
	lead.ok("wait", nil, f(`Task %d, which you assigned, will be offered again: ann left it \("its lease expired"\)`, id))

	bob := s.join("bob")
	bob.ok("take", nil, "ann had it until")
	ann = s.join("ann")
	late := args{"id": id, "action": "complete", "text": "mine"}
	ann.refused("update_task", late, f(`^LOST: task %d "parse".*its lease expired`, id), `^LOST: your claim on src/\*\*`,
		"STALE_FENCE: you do not hold task .* held by bob.* kept for review as conflict")
	ann.refused("update_task", late, "kept for review", "!LOST")
	if kept := s.conflicts(); len(kept) != 1 || kept[0].Proposed != "mine" {
		t.Errorf("the conflicts are %v", kept)
	}
	ann.ok("status", nil, `LOST in the last hour.*\n- .*\n- .*`, "late result of a task")
}

func TestABridgeThatWasCutOffForATTLGoesOnUnlessAnotherHasStarted(t *testing.T) {
	s := newSwarm(t)
	var cut atomic.Bool
	ann := s.join("ann", ttl(time.Second), func(c *bridge.Config) {
		connect := c.Connect
		c.Connect = func(ctx context.Context) (*client.Client, error) {
			if cut.Load() {
				return nil, context.DeadlineExceeded
			}
			return connect(ctx)
		}
	})
	// A new token makes the bridge connect again, which it cannot.
	lapse := func() {
		cut.Store(true)
		token, hash := client.NewToken()
		s.tokens.Store("ann", token)
		must(s.Operator.RotateToken(t.Context(), &api.RotateTokenRequest{Name: "ann", TokenHash: hash}))(t)
		s.Eventually("the lease to end", func() bool { return len(s.leases()) == 0 })
	}
	ann.ok("claim", args{"paths": []string{"a.go", "b.go"}})
	lapse()
	ann.refused("status", nil, "NO_COORDINATOR", "ruche up")
	cut.Store(false)
	ann.ok("claim", args{"paths": "a.go"}, "LOST: your claim on a.go, b.go, at", "You hold a.go")

	lapse()
	s.join("ann").ok("status", nil)
	cut.Store(false)
	ann.refused("status", nil, "LEASE_HELD")
}

func TestAnOutageCostsAModelNothing(t *testing.T) {
	s := newSwarm(t)
	ann := s.join("ann", ttl(2*time.Second))
	ann.ok("claim", args{"paths": "src"})
	if err := s.Nodes[0].Stop(); err != nil {
		t.Fatal(err)
	}
	late := s.join("ann", func(c *bridge.Config) {
		connect := c.Connect
		c.Connect = func(ctx context.Context) (*client.Client, error) { return connect(reach.Once(ctx)) }
	})
	must(late.ListTools(t.Context(), nil))(t)
	late.refused("status", nil, "NO_COORDINATOR: the Ruche cluster cannot be reached")
	time.Sleep(3 * time.Second)
	s.Nodes[0].Start()
	ann.ok("status", nil, `Your claims:\n- src`, "!LOST")
	ann.quit()
	late.ok("status", nil, `Your claims:\n- src`)
}

func TestABridgeActsOnlyAsALiveAgent(t *testing.T) {
	s := newSwarm(t)
	ann := s.join("ann")
	ann.ok("status", nil)
	must(s.Operator.RevokeAgent(t.Context(), &api.RevokeAgentRequest{Name: "ann"}))(t)
	ann.refused("status", nil, "UNAUTHENTICATED.*Only your user")
	s.tokens.Store("root", s.OperatorToken)
	s.join("root").refused("status", nil, "operator's token")
}
