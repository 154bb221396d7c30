package fsm

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/store"
)

const maxBursts, stepsInBurst = 12, 25

// fleetOperations are all that half the histories use, so that work gets through several attempts and dependants.
var fleetOperations = []string{
	"Preempt", "Purge", "CloseJob", "OpenLease", "Send", "Take", "Finish", "Progress",
	"Decline", "Cancel", "Requeue", "GetJob", "ListResults", "Claim", "Release", "Commit",
	"UploadAttachment", "AppendOutput", "SearchMessages",
}

// TestProperties runs the first few of the histories that TestSystemProperties runs. To search further:
//
//	go test ./fsm -run Properties -rapid.seed=0 -rapid.checks=5000
func TestProperties(t *testing.T) {
	defaultFlag(t, "rapid.checks", "10")
	runHistories(t)
}

// defaultFlag gives a flag a value for the length of a test, unless the command line sets it.
func defaultFlag(t *testing.T, name, value string) {
	chosen := false
	flag.Visit(func(f *flag.Flag) { chosen = chosen || f.Name == name })
	if chosen {
		return
	}
	f := flag.Lookup(name)
	if err := f.Value.Set(value); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = f.Value.Set(f.DefValue) })
}

// runHistories checks random histories against the model, and against a twin whose archive goes to a disk, and
// which is restored or restarted, at random steps.
// It returns how often each operation succeeded.
func runHistories(t *testing.T) map[string]int {
	defaultFlag(t, "rapid.seed", "1")
	var menu []*operation
	for _, name := range slices.Sorted(maps.Keys(operations)) {
		if recipes[name].weight == 0 {
			t.Fatalf("%s has no recipe", name)
		}
		menu = append(menu, slices.Repeat([]*operation{operations[name]}, recipes[name].weight)...)
	}
	succeeded := map[string]int{}
	rapid.Check(t, func(t *rapid.T) {
		// Some begin at level 1, and are upgraded on the way.
		level := rapid.SampledFrom([]uint32{store.Level, store.Level, 1}).Draw(t, "level")
		h := &history{world: newWorldAt(t, level), log: t, menu: menu, succeeded: succeeded, sequences: map[string]uint64{}}
		h.stepwise = rapid.Bool().Draw(t, "stepwise")
		defer h.lowerSoftLimit()()
		if rapid.Bool().Draw(t, "fleet") {
			h.menu = slices.DeleteFunc(slices.Clone(menu), func(op *operation) bool { return !slices.Contains(fleetOperations, op.name) })
		}
		h.addCallers()
		// Few histories would get far enough to have a node to remove, or an agent that may retire or change its token.
		h.must("operator CreateInvite secretHash=#joined")
		h.must("joined Join node={id=n4 name=n4 url=u4 peerAddr=p4 level=2}")
		h.must("operator AddAgent name=extra tokenHash=#extra")
		h.must("operator CreateEnrolment tokenHash=#single namePrefix=x- count=1")
		h.must("single Enrol tokenHash=#enrolled")
		if level > 1 {
			h.must("operator SetThrottle name=t concurrency=2")
			h.must("operator SetSchedule name=s cron=@daily send={to=queue:r}")
		}
		h.putTwinOnDisk()
		h.startModel()
		if level > 1 {
			// Nor would many have an attachment to read.
			h.call(h.parse("a UploadAttachment data=x last=true").attempt)
			h.call(h.parse("a Send to=b attachments={name=f digest=%x}").attempt)
			h.awaitAnswer()
		}
		// rapid favours small numbers and short lists, which would leave most histories
		// shallow. So it draws a seed and a length, and shrinks a failure by its length.
		random := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
		for range rapid.IntRange(1, maxBursts).Draw(t, "bursts") * stepsInBurst {
			h.step(random.IntN)
		}
		h.checkTwin()
	})
	return succeeded
}

type history struct {
	*world
	log       interface{ Logf(string, ...any) }
	model     *model
	menu      []*operation
	succeeded map[string]int
	// sent holds the commands so far, any of which may arrive again.
	sent      []attempt
	sequences map[string]uint64
	stepwise  bool
}

func (h *history) step(pick func(n int) int) {
	switch n := pick(100); {
	case n < 7:
		duration := []time.Duration{time.Second, 2 * time.Second, 6 * time.Second, 11 * time.Minute, 200 * time.Hour, 750 * time.Hour}[pick(6)]
		h.log.Logf("advance %v", duration)
		h.advance(duration)
	case n < 9 && h.m.root.Level == 1:
		h.log.Logf("upgrade")
		h.upgrade()
	case n < 9:
		h.log.Logf("epoch")
		h.beginEpoch("n1")
		// An election ends every wait, so no caller is left to wake.
		h.model.waiting = nil
	case n < 11:
		h.log.Logf("restore the twin from a backup")
		h.renewTwin()
	case n < 14:
		h.log.Logf("restart the twin")
		h.restartTwin()
	case n < 28 && len(h.sent) > 0:
		again := h.sent[len(h.sent)-1-pick(1+pick(len(h.sent)))]
		again.final = pick(2) == 0
		h.call(again)
	case n < 38:
		op := h.menu[pick(len(h.menu))]
		message := op.request.New()
		fillRandomly(message, h.m.Header().Revision, pick)
		caller := choose("(a|b|red/a|operator|invite|enrolment|code|browser|nobody)", pick)
		h.call(attempt{caller: caller, operation: op.name, payload: encode(message.Interface())})
	default:
		h.call(h.likely(pick))
	}
	if pick(8) == 0 {
		h.log.Logf("move the twin's archive to its disk")
		h.flushTwin()
	}
	h.check(pick)
}

func (h *history) check(pick func(n int) int) {
	if h.stepwise && pick(5) > 0 {
		// The state must be whole between any two steps of a cleanup.
		restored(h.t, h.m)
		h.model.checkCancelled()
		return
	}
	h.drain()
	h.model.checkState()
	h.model.checkWaiters()
}

func (h *history) likely(pick func(n int) int) attempt {
	op := h.menu[pick(len(h.menu))]
	caller := callerOf(op, pick)
	h.aim(caller, pick)
	fields := recipes[op.name].fields
	if !op.read {
		fields += fmt.Sprintf(" (||idempotencyKey=(i|j|$now)) (|||||||epoch=%d|epoch=%d|fences=($fence|$claim)|leaseId=$lease)",
			h.epoch, h.epoch-1)
	}
	if !op.read && pick(2) == 0 {
		h.sequences[caller]++
		sequence := h.sequences[caller]
		fields += fmt.Sprintf(" call={client=c born=$now sequence=%d (|settled=%d (|open=%d))}", sequence, sequence-1, sequence/2)
	}
	return h.parse(caller + " " + op.name + " " + choose(fields, pick)).attempt
}

func (h *history) call(a attempt) {
	op := operations[a.operation]
	message, _ := op.decode(a.payload)
	h.log.Logf("%s %s %.300s", a.caller, a.operation, h.renderMessage(message, nil))

	// The command's entry would begin with the same sweep.
	h.advance(0)
	if !h.stepwise {
		h.drain()
	}
	before := restored(h.t, h.m)
	var screened *api.Error
	if r, err := a.prepare(); err == nil {
		screened = h.m.CheckStaleEpoch(r)
	}
	result := h.send(a)
	h.log.Logf("  %.300q", h.render(line{attempt: a}, result))

	// Where timers run a step at a time, the command's own entry can end its caller, or forget its client. The follower's
	// answer was then right when it was given, before that entry, and it would no longer give it.
	endedByTimer := false
	if r, err := a.prepare(); err == nil && h.stepwise && screened != nil {
		endedByTimer = result.Err.GetReason() == api.ReasonUnauthenticated && h.m.SwarmOf(r) == "" ||
			result.Err.GetReason() == api.ReasonCallForgotten && h.m.CheckStaleEpoch(r) == nil
	}
	if screened != nil && result.Err.GetReason() != screened.Reason && !endedByTimer {
		h.t.Fatalf("a follower answered %v, and the coordinator %v", screened, result)
	}
	h.model.checkCall(before, a, message, result)
	if !op.read {
		h.sent = append(h.sent, a)
	}
	if result.Err == nil {
		h.succeeded[op.name]++
	}
}
