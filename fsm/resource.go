package fsm

import (
	"strings"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/glob"
	"github.com/ruchehq/ruche/internal/grant"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
)

// checkResource returns a resource's one spelling.
func (t *tx) checkResource(text string) (string, *api.Error) {
	if err := t.checkSize("the resource", text); err != nil {
		return "", err
	}
	if pattern, ok := strings.CutPrefix(text, typePath); ok {
		return grant.NormalisePath(pattern)
	}
	if !strings.HasPrefix(text, typeName) || text == typeName || strings.Contains(text, separator) {
		return "", refuse.Invalid("%s is no resource; write path:GLOB or name:TEXT", refuse.Quote(text))
	}
	return text, nil
}

// overlap is a resource that is wanted, another that is in its way, and something that both cover.
type overlap struct {
	wanted, resource *store.Resource
	example          string
	// claim is nil if the other resource is only waited for.
	claim *store.Claim
}

// overlapOf returns nil if there is none.
func (t *tx) overlapOf(wanted, other *store.Resource, claim *store.Claim) *overlap {
	example, ok, _ := t.overlaps(wanted.Resource, other.Resource)
	if !ok {
		return nil
	}
	return &overlap{wanted, other, example, claim}
}

// overlaps returns a path or name that two resources both cover, and the steps that the match took.
func (t *tx) overlaps(a, b string) (example string, ok bool, steps int) {
	patternA, isPathA := strings.CutPrefix(a, typePath)
	patternB, isPathB := strings.CutPrefix(b, typePath)
	example, ok = strings.TrimPrefix(a, typeName), a == b
	if isPathA && isPathB {
		example, ok, steps = glob.Overlap(patternA, patternB)
	}
	t.meter.charge(overlapCost + (steps+len(a)+len(b))/matchStepsPerUnit)
	return example, ok, steps
}
