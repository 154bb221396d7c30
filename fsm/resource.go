package fsm

import (
	"strings"

	"github.com/tidwall/btree"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/glob"
	"github.com/ruchehq/ruche/internal/grant"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
)

const (
	// maxMatchCost bounds the glob matching of one request, in the steps that
	// package glob counts. It covers 10,000 claims of the usual length ten times over.
	maxMatchCost = 1 << 25
	// candidateCost is charged for each claim looked at.
	candidateCost = 64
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

// claimIndex files each claimed resource under its mode and literal prefix.
type claimIndex struct {
	// holders ranks by fence; the id is the resource's place in its claim, from 1.
	holders  index[name]
	prefixes btree.Set[string]
}

// shelfOf returns where a resource is filed. Shared ones are apart, since they never stop each other.
func shelfOf(resource string, shared bool) string {
	mode := "x"
	if shared {
		mode = "s"
	}
	if pattern, ok := strings.CutPrefix(resource, typePath); ok {
		return mode + typePath + glob.Prefix(pattern)
	}
	return mode + resource
}

func (x *claimIndex) follow(old, next *store.Claim) {
	for i, r := range old.GetResources() {
		shelf := name{old.Swarm, shelfOf(r.Resource, r.Shared)}
		if x.holders.remove(at(shelf, old.Fence, uint64(i+1))); x.holders.count(shelf) == 0 {
			x.prefixes.Delete(join(shelf.swarm, shelf.local))
		}
	}
	for i, r := range next.GetResources() {
		shelf := name{next.Swarm, shelfOf(r.Resource, r.Shared)}
		x.holders.add(at(shelf, next.Fence, uint64(i+1)))
		x.prefixes.Insert(join(shelf.swarm, shelf.local))
	}
}

// candidates visits the resources of one mode that could overlap this one, and
// reports whether it saw them all. For a path, those are filed above it or below it.
func (x *claimIndex) candidates(swarm, resource string, shared bool, visit func(ranked) bool) bool {
	shelf, more := shelfOf(resource, shared), true
	browse := func(local string) bool {
		x.holders.ascend(name{swarm, local}, 0, func(r ranked) bool {
			more = visit(r)
			return more
		})
		return more
	}
	if !strings.HasPrefix(resource, typePath) {
		return browse(shelf)
	}
	for end := 1 + len(typePath); end < len(shelf) && more; end++ {
		browse(shelf[:end])
	}
	below := join(swarm, shelf)
	x.prefixes.Ascend(below, func(joined string) bool {
		return more && strings.HasPrefix(joined, below) && browse(joined[len(swarm)+len(separator):])
	})
	return more
}

// overlap is a live claim's resource, and something that it and another both cover.
type overlap struct {
	claim    *store.Claim
	resource *store.Resource
	example  string
}

// findOverlap returns the first live claim that stands in a resource's way, or nil.
func (t *tx) findOverlap(wanted *store.Resource) (found *overlap, err *api.Error) {
	visit := func(r ranked) bool {
		claim := t.claims.get(r.rank)
		held := claim.Resources[r.id-1]
		if example, ok := t.overlaps(wanted.Resource, held.Resource); ok && t.liveLease(claim.LeaseId) != nil {
			found = &overlap{claim, held, example}
		}
		return found == nil && t.matchCost <= maxMatchCost
	}
	if t.claimed.candidates(t.swarm, wanted.Resource, false, visit) && !wanted.Shared {
		t.claimed.candidates(t.swarm, wanted.Resource, true, visit)
	}
	return found, t.checkMatchCost()
}

// overlaps returns a path or name that two resources both cover.
func (t *tx) overlaps(a, b string) (string, bool) {
	t.matchCost += candidateCost
	patternA, isPathA := strings.CutPrefix(a, typePath)
	patternB, isPathB := strings.CutPrefix(b, typePath)
	if !isPathA || !isPathB {
		return strings.TrimPrefix(a, typeName), a == b
	}
	path, ok, cost := glob.Overlap(patternA, patternB)
	t.matchCost += cost
	return path, ok
}

func (t *tx) checkMatchCost() *api.Error {
	if t.matchCost > maxMatchCost {
		return refuse.With(api.ReasonTooLarge,
			"the patterns are too costly to compare with the claims held; use fewer or shorter ones that begin with a folder")
	}
	return nil
}
