package fsm

import (
	"strings"

	"github.com/tidwall/btree"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/fsm/internal/table"
	"github.com/ruchehq/ruche/internal/glob"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
)

// A stored refusal names the first conflicting claim that the search found, so level 1 needs its own index, with its own order.

const (
	// maxMatchCost bounds the glob matching of one request, in the steps that package glob counts.
	maxMatchCost = 1 << 25
	// candidateCost is charged for each claim looked at.
	candidateCost = 64
)

// checkClaimAtLevel1 has no queue of waiters: all who wait for a claim race for it.
func (t *tx) checkClaimAtLevel1(_ *api.ClaimRequest, resources []*store.Resource) *api.Error {
	for _, wanted := range resources {
		if held := t.firstOverlap(wanted); held != nil {
			t.wait(Topic{kind: topicRecord, id: held.claim.Fence})
			return t.claimHeld(held)
		}
		if t.level1MatchCost > maxMatchCost {
			return refuse.With(api.ReasonTooLarge,
				"the patterns are too costly to compare with the claims held; use fewer or shorter ones that begin with a folder")
		}
	}
	return nil
}

func (t *tx) firstOverlap(wanted *store.Resource) (found *overlap) {
	visit := func(r table.Item) bool {
		claim := t.claims.Get(r.Rank)
		held := claim.Resources[r.ID-1]
		example, ok, steps := t.overlaps(wanted, held)
		t.level1MatchCost += candidateCost + steps
		if ok && t.liveLease(claim.LeaseId) != nil {
			found = &overlap{wanted, held, example, claim}
		}
		return found == nil && t.level1MatchCost <= maxMatchCost
	}
	if t.level1.claimed.candidates(t.swarm, wanted.Resource, false, visit) && !wanted.Shared {
		t.level1.claimed.candidates(t.swarm, wanted.Resource, true, visit)
	}
	return found
}

// prefixIndex indexes each claimed resource by whether it is shared, and by its literal prefix.
type prefixIndex struct {
	// holders is ranked by fence. An item's id is the resource's position in its claim, from 1.
	holders  *table.Index[name]
	prefixes btree.Set[string]
}

// prefixOf returns a resource's index key. Shared resources are kept apart, since two of them never conflict.
func prefixOf(resource string, shared bool) string {
	mode := "x"
	if shared {
		mode = "s"
	}
	if pattern, ok := strings.CutPrefix(resource, typePath); ok {
		return mode + typePath + glob.Prefix(pattern)
	}
	return mode + resource
}

func (x *prefixIndex) update(old, next *store.Claim) {
	for i, r := range old.GetResources() {
		filed := name{old.Swarm, prefixOf(r.Resource, r.Shared)}
		x.holders.Remove(table.At(filed, old.Fence, uint64(i+1)))
		if x.holders.Count(filed) == 0 {
			x.prefixes.Delete(join(filed.swarm, filed.local))
		}
	}
	for i, r := range next.GetResources() {
		filed := name{next.Swarm, prefixOf(r.Resource, r.Shared)}
		x.holders.Add(table.At(filed, next.Fence, uint64(i+1)))
		x.prefixes.Insert(join(filed.swarm, filed.local))
	}
}

// candidates visits the shared or the exclusive resources that could overlap this one, and reports whether it visited
// them all. For a path, those are the ones whose prefix begins with its prefix, or that its prefix begins with.
func (x *prefixIndex) candidates(swarm, resource string, shared bool, visit func(table.Item) bool) bool {
	filed, more := prefixOf(resource, shared), true
	browse := func(local string) bool {
		x.holders.Ascend(name{swarm, local}, 0, func(r table.Item) bool {
			more = visit(r)
			return more
		})
		return more
	}
	if !strings.HasPrefix(resource, typePath) {
		return browse(filed)
	}
	for end := 1 + len(typePath); end < len(filed) && more; end++ {
		browse(filed[:end])
	}
	below := join(swarm, filed)
	x.prefixes.Ascend(below, func(joined string) bool {
		return more && strings.HasPrefix(joined, below) && browse(joined[len(swarm)+len(separator):])
	})
	return more
}
