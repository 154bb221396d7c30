package workload

import (
	"slices"
	"strings"

	"github.com/ruchehq/ruche/cmd/ruche/internal/format/document"
	"github.com/ruchehq/ruche/internal/glob"
	"github.com/ruchehq/ruche/internal/refuse"
)

const (
	// maxCost is in the steps that package glob counts. Each pair costs at least pairCost.
	maxCost  = 1 << 28
	pairCost = 64
)

type ownedPath struct {
	agent, glob string
	line        int
}

// checkOwners refuses a path that two agents own, by the matcher that claims use.
func checkOwners(owned []ownedPath, faults *document.Faults) {
	// Two globs can only meet if one's literal prefix begins the other's, which sorting puts next to it.
	slices.SortStableFunc(owned, func(a, b ownedPath) int { return strings.Compare(glob.Prefix(a.glob), glob.Prefix(b.glob)) })
	spent := 0
	for i, a := range owned {
		for _, b := range owned[i+1:] {
			if !strings.HasPrefix(glob.Prefix(b.glob), glob.Prefix(a.glob)) {
				break
			}
			path, overlaps, cost := glob.Overlap(a.glob, b.glob)
			if spent += pairCost + cost; spent > maxCost {
				faults.Add(b.line, "the owned paths are too costly to compare; use fewer or shorter ones that begin with a folder")
				return
			}
			if overlaps && a.agent != b.agent {
				faults.Add(b.line, "%s and, on line %d, %s both own %s; give it one owner, or state claim=path:… for both",
					b.agent, a.line, a.agent, refuse.Quote(path))
				break
			}
		}
	}
}
