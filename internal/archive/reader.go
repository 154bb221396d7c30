package archive

import (
	"slices"
	"strings"
)

// reader merges layers, oldest first, with the base below them.
type reader struct {
	layers []*Layer
	base   Base
}

// Get returns an entry's value, or nil. The caller must not change it.
func (r *reader) Get(space Space, key Key) []byte {
	for _, layer := range slices.Backward(r.layers) {
		if c, found := layer.get(space, key); found {
			return c.Value
		}
	}
	return r.base.Get(space, key)
}

// firstFrom is AtOrAfter. It also returns how many deleted entries it passed.
func (r *reader) firstFrom(space Space, prefix string, from Key) (first Entry, found bool, skipped int) {
	for ; ; skipped++ {
		first, found = r.base.AtOrAfter(space, prefix, from)
		for _, layer := range r.layers {
			e, ok := layer.nearest(space, from, false)
			if ok && strings.HasPrefix(e.Owner, prefix) && (!found || e.Compare(first.Key) <= 0) {
				first, found = e, true
			}
		}
		if !found || first.Value != nil {
			return first, found, skipped
		}
		from = first.Next()
	}
}

// AtOrBefore returns the last entry of a list up to a key. The list must have no entry whose id is 0.
func (r *reader) AtOrBefore(space Space, from Key) (last Entry, found bool) {
	for {
		last, found = r.base.AtOrBefore(space, from)
		for _, layer := range r.layers {
			e, ok := layer.nearest(space, from, true)
			if ok && e.Owner == from.Owner && (!found || e.Compare(last.Key) >= 0) {
				last, found = e, true
			}
		}
		if !found || last.Value != nil {
			return last, found
		}
		from = last.Key
		from.ID--
	}
}

// Close lets the disk free what only this reader still needs. Nothing may be read afterwards.
func (r *reader) Close() {
	r.base.Close()
	r.base = nil
}
