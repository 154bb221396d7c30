package archive

import "github.com/tidwall/btree"

// maxGaps bounds the gaps that a space remembers. Past it, all are forgotten.
const maxGaps = 4096

// gap is a range of keys that has no entry. It includes from, and not to.
type gap struct {
	from, to Key
}

// gaps caches ranges that are known to be empty, none of which overlap. Retention deletes from the front of a list and
// then looks for the front again. Without this cache, each search would pass over all the deletions so far.
type gaps struct {
	byStart *btree.BTreeG[gap]
}

func (g *gaps) covering(key Key) (found gap, covers bool) {
	if g.byStart != nil {
		g.byStart.Descend(gap{from: key}, func(candidate gap) bool {
			found, covers = candidate, key.Compare(candidate.to) < 0
			return false
		})
	}
	return found, covers
}

// add records a gap that begins outside any other, or where one begins. It replaces those that begin inside it.
func (g *gaps) add(added gap) {
	if g.byStart == nil || g.byStart.Len() >= maxGaps {
		g.byStart = btree.NewBTreeGOptions(func(a, b gap) bool { return a.from.Compare(b.from) < 0 }, btree.Options{NoLocks: true})
	}
	var inside []gap
	g.byStart.Ascend(added, func(other gap) bool {
		overlaps := other.from.Compare(added.to) < 0
		if overlaps {
			inside = append(inside, other)
		}
		return overlaps
	})
	for _, other := range inside {
		g.byStart.Delete(other)
	}
	g.byStart.Set(added)
}

// fill shortens the gap, if there is one, that a key is about to get an entry in.
func (g *gaps) fill(key Key) {
	if found, covers := g.covering(key); covers {
		g.byStart.Set(gap{found.from, key})
	}
}
