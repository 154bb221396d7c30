package manifest

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/ruchehq/ruche/internal/store"
)

var (
	three      = command{addrsOf("a", "b", "c"), 3}
	reordered  = command{addrsOf("c", "a", "b"), 3}
	shifted    = command{addrsOf("b", "c", "d"), 3}
	five       = command{addrsOf("a", "b", "c", "d", "e"), 5}
	threeOf5   = command{five.peers, 3}
	rollingTo5 = []command{three, five, threeOf5}
)

// layouts gives the commands that each node may get at each of its starts.
var layouts = map[string]map[string][]command{
	"three":              {"a": {three}, "b": {three}, "c": {three, reordered}},
	"five":               {"a": {five}, "b": {five}, "c": {five}, "d": {five}, "e": {five}},
	"growing to five":    {"a": rollingTo5, "b": rollingTo5, "c": rollingTo5, "d": rollingTo5, "e": rollingTo5},
	"with two proposers": {"a": {three}, "b": {three, shifted}, "c": {three, shifted}, "d": {shifted}},
}

func TestNoOrderOfFaultsFormsASecondClusterOrWedgesTheFirst(t *testing.T) {
	const seeds = 500
	for name, layout := range layouts {
		healed, several := 0, 0
		for seed := range uint64(seeds) {
			w := newWorld(seed, layout)
			w.disturb(w.random.IntN(1000))
			switch {
			case w.heal():
				healed++
			case !w.hasLostQuorum():
				t.Errorf("%s, seed %d: the nodes never came into one cluster", name, seed)
			}
			for _, violation := range w.violations {
				t.Errorf("%s, seed %d: %s", name, seed, violation)
			}
			if len(w.clusters) > 1 {
				several++
			}
			w.close()
		}
		t.Logf("%s: %d of %d runs healed, and %d founded a cluster again after wipes", name, healed, seeds, several)
		if healed < seeds/2 || several == 0 {
			t.Errorf("%s: the faults were too many or too few for the runs to mean much", name)
		}
	}
}

// Each number of steps stops the proposer at another point of its attempt, or of the others' joining.
func TestTheProposerCanCrashOrBeWipedAtAnyStep(t *testing.T) {
	for steps := range 40 {
		for seed := range uint64(20) {
			w := newWorld(seed, layouts["three"])
			for _, m := range w.machines {
				m.start()
			}
			w.run(steps)
			if seed%2 == 0 {
				w.machines[0].wipe()
			}
			w.machines[0].crash()
			if !w.heal() || len(w.violations) > 0 {
				t.Errorf("after %d steps with seed %d, there is not one cluster: %q", steps, seed, w.violations)
			}
			w.close()
		}
	}
}

func TestThreeEmptyNodesOfFiveFormNothingWhileTheOthersAreCutOff(t *testing.T) {
	for seed := range uint64(50) {
		w := newWorld(seed, layouts["growing to five"])
		all := w.machines
		w.machines = all[:3]
		for _, m := range w.machines {
			m.commands = []command{three}
		}
		if !w.heal() {
			t.Fatal("the first three formed no cluster")
		}
		w.close()
		w.machines = all
		wiped := all[seed%3]
		wiped.wipe()
		wiped.commands = rollingTo5
		for _, m := range []*machine{wiped, all[3], all[4]} {
			m.start()
		}
		w.run(300)
		if len(w.clusters) != 1 || !w.heal() {
			t.Errorf("seed %d: %d clusters were founded, or the five did not come together", seed, len(w.clusters))
		}
		w.close()
	}
}

// a has every answer and promise that it needs when it stalls. b and c restart with another list, and b proposes a cluster with d.
func TestAPromiseBindsAcrossARestart(t *testing.T) {
	clustersFounded := func(forgetful bool) int {
		w := newWorld(1, map[string][]command{"a": {three}, "b": {three}, "c": {three}, "d": {shifted}})
		defer w.close()
		w.forgetful = forgetful
		a, b, c, d := w.machines[0], w.machines[1], w.machines[2], w.machines[3]
		for _, m := range []*machine{a, b, c} {
			m.start()
		}
		for b.process.applicant.promise == nil || c.process.applicant.promise == nil {
			a.advance()
		}
		for _, m := range []*machine{b, c, d} {
			m.crash()
			m.commands = []command{shifted}
			m.start()
		}
		for range 100 {
			b.advance()
			c.advance()
			d.advance()
		}
		w.heal()
		return len(w.clusters)
	}
	if kept, forgotten := clustersFounded(false), clustersFounded(true); kept != 1 || forgotten != 2 {
		t.Errorf("%d clusters were founded, and %d with promises forgotten; want 1 and 2", kept, forgotten)
	}
}

func TestAClusterGrowsOnlyWhileEveryQuorumHasAFounder(t *testing.T) {
	for nodes := 1; nodes <= 9; nodes++ {
		for founders := 1; founders <= nodes; founders++ {
			othersAreAQuorum := nodes-founders > nodes/2
			if err := CheckSize(founders, nodes); (err != nil) != othersAreAQuorum {
				t.Errorf("%d founders of %d nodes gave %v", founders, nodes, err)
			}
		}
	}
}

// fixedNetwork gives the same answers every time.
type fixedNetwork map[string]*store.ManifestAnswer

func (n fixedNetwork) AskAll(_ context.Context, addrs []string, _ *store.ManifestRequest) (replies []Reply) {
	for _, addr := range addrs {
		reply := Reply{Addr: addr, ManifestAnswer: n[addr]}
		if reply.ManifestAnswer == nil {
			reply.Err = errLost
		}
		replies = append(replies, reply)
	}
	return replies
}

// The folder is nil, so none of these may reach it.
func TestANodeSaysWhyItWaits(t *testing.T) {
	for want, change := range map[string]func(config *Config, b, c *store.ManifestAnswer){
		"c:7421: no answer":        func(config *Config, _, _ *store.ManifestAnswer) { delete(config.Network.(fixedNetwork), "c:7421") },
		"d:7421: no answer":        func(_ *Config, b, _ *store.ManifestAnswer) { b.Founders = five.peers },
		"c:7421 leads to node e":   func(_ *Config, _, c *store.ManifestAnswer) { c.Node.Name, c.Node.PeerAddr = "e", "e:7421" },
		"both lead to a node":      func(_ *Config, _, c *store.ManifestAnswer) { c.Node.Name = "b" },
		"--bootstrap-expect":       func(_ *Config, b, _ *store.ManifestAnswer) { b.Founders = nil },
		"feature level 3":          func(_ *Config, b, _ *store.ManifestAnswer) { b.Node.Level = 3 },
		"--operator-token-file":    func(_ *Config, b, _ *store.ManifestAnswer) { b.Operator = []byte("other") },
		"so no other is formed":    func(_ *Config, _, c *store.ManifestAnswer) { c.ClusterId, c.Removed = "old", true },
		"the nodes of one cluster": func(_ *Config, b, c *store.ManifestAnswer) { b.ClusterId, c.ClusterId = "one", "two" },
		"to join that, empty":      func(config *Config, b, _ *store.ManifestAnswer) { config.RemovedFrom, b.ClusterId = "old", "new" },
		"no member of the cluster": func(config *Config, _, _ *store.ManifestAnswer) { config.Expect = 0 },
		"b:7421 has not promised":  func(*Config, *store.ManifestAnswer, *store.ManifestAnswer) {},
		"b:7421: no answer": func(config *Config, _, _ *store.ManifestAnswer) {
			config.Expect = 1
			delete(config.Network.(fixedNetwork), "b:7421")
		},
	} {
		network := fixedNetwork{}
		for _, name := range []string{"a", "b", "c"} {
			node := (&machine{name: name, id: name}).self()
			network[node.PeerAddr] = &store.ManifestAnswer{Node: node, Founders: three.peers}
		}
		config := Config{Self: network["a:7421"].Node, Peers: three.peers, Expect: 3, Network: network, NewClusterID: func() string { return "x" }}
		change(&config, network["b:7421"], network["c:7421"])
		if err := New(config).Step(t.Context()); !errors.Is(err, ErrWaiting) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want a wait for %q", err, want)
		}
	}
}
