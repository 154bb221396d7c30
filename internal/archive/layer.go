package archive

import (
	"iter"

	"github.com/tidwall/btree"
)

// changeBytes is about what a change takes in memory, apart from its owner and its value.
const changeBytes = 96

// Layer is the changes of some period. It hides what earlier layers and the disk hold under the same keys.
type Layer struct {
	// Totals, once the layer is frozen, describes the whole archive up to and including it.
	Totals Totals
	// Deleted is the size of the values that were deleted in each space.
	Deleted [Spaces]int64

	spaces [Spaces]*btree.BTreeG[change]
	bytes  int
}

type change struct {
	Entry
	// isNew is set if nothing below the layer has the key, so that deleting it need leave no mark.
	isNew bool
}

// set records a change. wasAbsent says that the archive had no such entry.
func (l *Layer) set(space Space, e Entry, wasAbsent bool) {
	tree := l.spaces[space]
	if tree == nil {
		tree = btree.NewBTreeGOptions(func(a, b change) bool { return a.Compare(b.Key) < 0 }, btree.Options{NoLocks: true})
		l.spaces[space] = tree
	}
	next := change{e, wasAbsent}
	l.bytes += next.size()
	earlier, replaced := tree.Set(next)
	if !replaced {
		return
	}
	l.bytes -= earlier.size()
	switch {
	case earlier.isNew && e.Value == nil:
		tree.Delete(next)
		l.bytes -= next.size()
	case earlier.isNew != next.isNew:
		tree.Set(change{e, earlier.isNew})
	}
}

func (c change) size() int {
	return changeBytes + len(c.Owner) + len(c.Value)
}

func (l *Layer) get(space Space, key Key) (c change, found bool) {
	if tree := l.spaces[space]; tree != nil {
		return tree.Get(change{Entry: Entry{Key: key}})
	}
	return c, false
}

// nearest returns the change at a key, or else the next one after it, or before it if backwards is set.
func (l *Layer) nearest(space Space, key Key, backwards bool) (e Entry, found bool) {
	take := func(c change) bool {
		e, found = c.Entry, true
		return false
	}
	switch tree, pivot := l.spaces[space], (change{Entry: Entry{Key: key}}); {
	case tree == nil:
	case backwards:
		tree.Descend(pivot, take)
	default:
		tree.Ascend(pivot, take)
	}
	return e, found
}

// Changes iterates over a space's changes, in order.
func (l *Layer) Changes(space Space) iter.Seq[Entry] {
	return func(yield func(Entry) bool) {
		if tree := l.spaces[space]; tree != nil {
			tree.Scan(func(c change) bool { return yield(c.Entry) })
		}
	}
}

func (l *Layer) copy() *Layer {
	copied := &Layer{}
	for space, tree := range l.spaces {
		if tree != nil {
			copied.spaces[space] = tree.Copy()
		}
	}
	return copied
}
