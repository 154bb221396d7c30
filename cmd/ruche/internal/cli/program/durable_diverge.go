package program

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/running"
	"github.com/ruchehq/ruche/cmd/ruche/internal/pages"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/wire"
)

// A run has diverged if it sends a new child without having asked again for any of its last wait, which held a child with
// no name. That happens once when a program is changed. If it happens in every run, as when a body holds the time, the
// task pays for children until its job's cap.
const (
	// kindDiverged, with an attempt's number, names a memo that counts the runs in a row that have diverged. The clients share it.
	kindDiverged = "diverged:"
	maxDiverged  = 10
)

// checkDivergence runs before a new child is sent.
func (h *handler) checkDivergence(ctx context.Context) error {
	attempt, _ := strconv.Atoi(os.Getenv("RUCHE_ATTEMPT"))
	if h.Task != running.Own() || attempt <= 1 {
		return nil
	}
	listed, err := pages.All(ctx, h.c.ListInputs, &api.ListInputsRequest{DeliveryId: h.Delivery, Limit: 1000})
	var awaited []string
	for _, input := range listed.GetInputs() {
		if !input.Prerequisite {
			awaited = append(awaited, input.Step)
		}
	}
	if err != nil || !slices.ContainsFunc(awaited, func(step string) bool { return strings.HasPrefix(step, wire.DerivedStepPrefix) }) {
		return err
	}
	askedAgain, err := h.HasUsed(kindChild, awaited)
	if err != nil || askedAgain {
		return err
	}
	last, _, err := h.readMemo(ctx, fmt.Sprint(kindDiverged, attempt-1))
	if err != nil {
		return err
	}
	before, _ := strconv.Atoi(last.Value)
	if before+1 >= maxDiverged {
		return h.final(refuse.Invalid("in %d runs in a row, the program did not ask again for the children that it had waited for; "+
			"a child with no name is known by its recipient and body, so compute those in a step, or name the child", maxDiverged))
	}
	return h.commit(ctx, []*api.Step{h.saveMemo(&api.Memo{Name: fmt.Sprint(kindDiverged, attempt), Value: strconv.Itoa(before + 1)})})
}
