package glob

import (
	"slices"
	"strings"
)

// filler stands for any character, in an example path.
const filler = 'x'

// Overlap returns a path that two normalised patterns both match, if there is
// one. cost counts its steps, and is at most about len(a) * len(b).
//
// A plain name, such as conf.d, also overlaps a pattern that uses it as a folder, such as conf.d/*.
// That pattern shows that the name is a folder, although it looks like a file.
func Overlap(a, b string) (path string, ok bool, cost int) {
	for _, pair := range [][2]string{{a, b}, {b, a}} {
		if !strings.ContainsAny(pair[0], wildcards) && strings.HasPrefix(pair[1], pair[0]+"/") {
			a, b = pair[1], anySegments
		}
	}
	letters := alphabet[rune]{star: '*', any: '?', unify: unifyLetters, cost: &cost}
	segments := alphabet[string]{star: anySegments, any: "*", cost: &cost, unify: func(x, y string) (string, bool) {
		if !strings.ContainsAny(x, wildcards) && !strings.ContainsAny(y, wildcards) {
			return x, x == y
		}
		both, ok := letters.meet([]rune(x), []rune(y))
		return string(both), ok
	}}
	both, ok := segments.meet(strings.Split(a, "/"), strings.Split(b, "/"))
	return strings.Join(both, "/"), ok, cost
}

func unifyLetters(x, y rune) (rune, bool) {
	switch {
	case x == '?' && y == '?':
		return filler, true
	case x == '?':
		return y, true
	}
	return x, y == '?' || x == y
}

// alphabet is one level of a pattern: a path of segments, or a segment of letters.
type alphabet[T comparable] struct {
	// star matches any number of items, and any matches exactly one.
	star, any T
	// unify returns an item that two others, neither a star, both match.
	unify func(x, y T) (T, bool)
	cost  *int
}

// meet returns a non-empty sequence that both patterns match. It walks the
// grid of positions in a and b, and visits each cell once.
func (al alphabet[T]) meet(a, b []T) ([]T, bool) {
	s := search[T]{alphabet: al, a: a, b: b, visited: make([]bool, (len(a)+1)*(len(b)+1))}
	*al.cost += len(s.visited)
	if !s.from(0, 0) {
		return nil, false
	}
	if len(s.found) == 0 {
		// Both are all stars.
		s.consume(al.any, al.any, len(a), len(b))
	}
	slices.Reverse(s.found)
	return s.found, true
}

type search[T comparable] struct {
	alphabet[T]
	a, b    []T
	visited []bool
	// found is built from its end.
	found []T
}

// from reports whether a[i:] and b[j:] meet.
func (s *search[T]) from(i, j int) bool {
	moreA, moreB := i < len(s.a), j < len(s.b)
	if !moreA && !moreB {
		return true
	}
	cell := i*(len(s.b)+1) + j
	if s.visited[cell] {
		return false
	}
	s.visited[cell] = true
	starA, starB := moreA && s.a[i] == s.star, moreB && s.b[j] == s.star
	switch {
	case starA && s.from(i+1, j), starB && s.from(i, j+1):
		return true
	case !moreA || !moreB || starA && starB:
		return false
	case starA:
		return s.consume(s.any, s.b[j], i, j+1)
	case starB:
		return s.consume(s.a[i], s.any, i+1, j)
	}
	return s.consume(s.a[i], s.b[j], i+1, j+1)
}

// consume matches one item against both x and y, and goes on from (i, j).
func (s *search[T]) consume(x, y T, i, j int) bool {
	item, ok := s.unify(x, y)
	if !ok || !s.from(i, j) {
		return false
	}
	s.found = append(s.found, item)
	return true
}
