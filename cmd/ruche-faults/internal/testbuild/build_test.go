package testbuild

import "testing"

// "make mutants" is too slow for every change, and must not find its edits out of date.
func TestEveryEditFitsTheSource(t *testing.T) {
	for _, m := range Mutants {
		if _, err := overlayOf(t.Context(), []Mutant{m}); err != nil {
			t.Errorf("%s: %v", m.Name, err)
		}
	}
}
