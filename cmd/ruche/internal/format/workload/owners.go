package workload

import (
	"slices"
	"strings"

	"github.com/ruchehq/ruche/cmd/ruche/internal/format/document"
	"github.com/ruchehq/ruche/internal/glob"
	"github.com/ruchehq/ruche/internal/refuse"
)

const (
	// maxCost bounds the comparisons, in the steps that package glob counts. Each pair costs at least pairCost.
	maxCost  = 1 << 28
	pairCost = 64
)

type ownedPath struct {
	agent, glob string
	line        int
}

// checkOwners refuses a path that two agents own. It uses the same matcher as claims do.
func checkOwners(owned []ownedPath, problems *document.Problems) {
	// Two globs can overlap only if one's literal prefix begins with the other's. Sorting puts such globs together.
	slices.SortStableFunc(owned, func(a, b ownedPath) int { return strings.Compare(glob.Prefix(a.glob), glob.Prefix(b.glob)) })
	spent := 0
	for i, a := range owned {
		for _, b := range owned[i+1:] {
			if !strings.HasPrefix(glob.Prefix(b.glob), glob.Prefix(a.glob)) {
				break
			}
			path, overlaps, cost := glob.Overlap(a.glob, b.glob)
			spent += pairCost + cost
			if spent > maxCost {
				problems.Add(b.line, "the owned paths are too costly to compare; use fewer or shorter ones that begin with a folder")
				return
			}
			if overlaps && a.agent != b.agent {
				problems.Add(b.line, "%s and, on line %d, %s both own %s; give it one owner, or state claim=path:… for both",
					b.agent, a.line, a.agent, refuse.Quote(path))
				break
			}
		}
	}
}
