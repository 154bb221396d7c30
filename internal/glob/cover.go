package glob

import "strings"

// Covers reports whether outer matches every path that inner does. Both are
// normalised. It compares them segment by segment, so it can give a false negative, as for
// */** and **, but never a false positive. cost counts its steps.
func Covers(outer, inner string) (ok bool, cost int) {
	cost = len(outer) + len(inner)
	ok = spans(strings.Split(outer, "/"), strings.Split(inner, "/"), anySegments, func(x, y string) bool {
		cost += len(x) + len(y)
		return spans([]rune(x), []rune(y), '*', func(x, y rune) bool {
			cost++
			return x == '?' || x == y
		})
	})
	return ok, cost
}

// spans reports whether outer accounts for all of inner. Only a star covers a
// star. It backtracks only to the last star, so it is at worst quadratic.
func spans[T comparable](outer, inner []T, star T, covers func(x, y T) bool) bool {
	o, afterStar, retry := 0, -1, 0
	for i := 0; i < len(inner); {
		switch {
		case o < len(outer) && outer[o] == star:
			o++
			afterStar, retry = o, i
		case o < len(outer) && inner[i] != star && covers(outer[o], inner[i]):
			o, i = o+1, i+1
		case afterStar >= 0:
			retry++
			o, i = afterStar, retry
		default:
			return false
		}
	}
	for o < len(outer) && outer[o] == star {
		o++
	}
	return o == len(outer)
}
