package fsm

import (
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/ruchehq/ruche/fsm/internal/table"
)

// A focused history picks its calls from a short list, so that it reaches states that the general histories rarely do.

const focusedSteps = 150

// runFocused runs a history for each seed, with the agents a and b, of whom a reviews everything. It returns how often
// each operation succeeded.
func runFocused(t *testing.T, seeds uint64, run func(h *history, seed uint64, pick func(n int) int)) map[string]int {
	succeeded := map[string]int{}
	for seed := range seeds {
		t.Run(formatID(seed), func(t *testing.T) {
			h := &history{world: newWorld(t), log: t, succeeded: succeeded, stepwise: seed%2 == 1}
			defer h.lowerSoftLimit()()
			h.addAgents("", "a", "b")
			h.must("operator UpdateAgent name=a addGrants={action=review pattern=*}")
			run(h, seed, rand.New(rand.NewPCG(seed, 0)).IntN)
			h.checkTwin()
		})
	}
	return succeeded
}

// lowerSoftLimit allows a stepwise history only a step or two of cleanup in an entry, so that its small states are cleaned
// up over several entries, as large ones are.
func (h *history) lowerSoftLimit() (restore func()) {
	usual := currentRules.softLimit
	if h.stepwise {
		currentRules.softLimit = 5 * table.WriteCost
	}
	return func() { currentRules.softLimit = usual }
}

// startModel must come after the set-up, which the model and the twin begin from.
func (h *history) startModel() {
	h.model = newModel(h.world)
	h.model.stepwise = h.stepwise
	h.renewTwin()
}

func (h *history) advanceSeconds(pick func(n int) int) {
	duration := time.Duration(1+pick(3)) * time.Second
	h.log.Logf("advance %v", duration)
	h.advance(duration)
}

func (h *history) callOneOf(calls []string, pick func(n int) int) {
	text := choose(calls[pick(len(calls))], pick)
	h.aim(strings.Fields(text)[0], pick)
	h.call(h.parse(text).attempt)
}
