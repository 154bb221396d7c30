package fsm

import (
	"strings"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/glob"
	"github.com/ruchehq/ruche/internal/grant"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
)

// checkResource validates a resource, and returns it in its normalised form.
func (t *tx) checkResource(r *api.Resource) (*store.Resource, *api.Error) {
	text := r.GetResource()
	if err := t.checkSize("the resource", text); err != nil {
		return nil, err
	}
	pattern, isPath := strings.CutPrefix(text, typePath)
	switch {
	case isPath:
		normal, err := grant.NormalisePath(pattern, r.File || t.rules().namesFile(pattern))
		return &store.Resource{Resource: normal, Shared: r.Shared, IgnoreCase: r.IgnoreCase}, err
	case !strings.HasPrefix(text, typeName) || text == typeName || strings.Contains(text, separator):
		return nil, refuse.Invalid("%s is no resource; write path:GLOB or name:TEXT", refuse.Quote(text))
	case r.File || r.IgnoreCase:
		return nil, refuse.Invalid("%s is a name, and file and ignoreCase go only with a path", refuse.Quote(text))
	}
	return &store.Resource{Resource: text, Shared: r.Shared}, nil
}

// overlap is a wanted resource, another that conflicts with it, and an example of a path or name that both cover.
type overlap struct {
	wanted, resource *store.Resource
	example          string
	// claim is nil if the other resource is only waited for.
	claim *store.Claim
}

// overlapOf returns nil if the resources do not overlap.
func (t *tx) overlapOf(wanted, other *store.Resource, claim *store.Claim) *overlap {
	example, ok, _ := t.overlaps(wanted, other)
	if !ok {
		return nil
	}
	return &overlap{wanted, other, example, claim}
}

// overlaps returns a path or name that two resources both cover, and the steps that the match took.
func (t *tx) overlaps(first, second *store.Resource) (example string, ok bool, steps int) {
	a, b := first.Resource, second.Resource
	patternA, isPathA := strings.CutPrefix(a, typePath)
	patternB, isPathB := strings.CutPrefix(b, typePath)
	example, ok = strings.TrimPrefix(a, typeName), a == b
	if isPathA && isPathB {
		if first.IgnoreCase || second.IgnoreCase {
			patternA, patternB = glob.Fold(patternA), glob.Fold(patternB)
		}
		example, ok, steps = glob.Overlap(patternA, patternB)
	}
	t.meter.Charge(overlapCost + (steps+len(a)+len(b))/matchStepsPerUnit)
	return example, ok, steps
}
