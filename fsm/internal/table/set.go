package table

import "github.com/tidwall/btree"

// StringSet is a sorted set of strings, for an index that a hook maintains. Searches are charged, and changes are not.
type StringSet struct {
	set   btree.Set[string]
	meter *Meter
}

// NewStringSet returns an empty set.
func NewStringSet(meter *Meter) *StringSet {
	return &StringSet{meter: meter}
}

// Insert adds a string.
func (s *StringSet) Insert(text string) {
	s.set.Insert(text)
}

// Delete removes a string.
func (s *StringSet) Delete(text string) {
	s.set.Delete(text)
}

// Ascend visits the strings in order from one on, until visit returns false.
func (s *StringSet) Ascend(from string, visit func(string) bool) {
	s.meter.Charge(ReadCost + len(from)/BytesPerUnit)
	s.set.Ascend(from, func(text string) bool {
		s.meter.Charge(StepCost)
		return visit(text)
	})
}

// Descend visits the strings in reverse order from one back, until visit returns false.
func (s *StringSet) Descend(from string, visit func(string) bool) {
	s.meter.Charge(ReadCost + len(from)/BytesPerUnit)
	s.set.Descend(from, func(text string) bool {
		s.meter.Charge(StepCost)
		return visit(text)
	})
}

// AtOrAfter returns the lowest string that is not below from, or "".
func (s *StringSet) AtOrAfter(from string) (found string) {
	s.Ascend(from, func(text string) bool {
		found = text
		return false
	})
	return found
}

// AtOrBefore returns the highest string that is not above from, or "".
func (s *StringSet) AtOrBefore(from string) (found string) {
	s.Descend(from, func(text string) bool {
		found = text
		return false
	})
	return found
}
