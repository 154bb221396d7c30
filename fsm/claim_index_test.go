package fsm

import (
	"fmt"
	"math"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/ruchehq/ruche/fsm/internal/table"
	"github.com/ruchehq/ruche/internal/glob"
	"github.com/ruchehq/ruche/internal/store"
)

func candidatesOf(x *resourceIndex, resource string) map[uint64]bool {
	found := map[uint64]bool{}
	x.candidates(defaultSwarm, &store.Resource{Resource: resource}, math.MaxUint64, func(id uint64, _ int) bool {
		found[id] = true
		return true
	})
	return found
}

func TestTheIndexMissesNoOverlap(t *testing.T) {
	segment := rapid.SampledFrom([]string{
		"a", "ab", "a.d", "b.d", "a.go", "A.go", "É.go", "é.go", "*", "**", "?", "a*", "*.go", "*b", "a?d", "*.d",
	})
	pattern := rapid.Map(rapid.SliceOfN(segment, 1, 4), func(segments []string) string {
		normal, _ := glob.Normalise(strings.Join(segments, "/"), false)
		return normal
	})
	rapid.Check(t, func(t *rapid.T) {
		x, held := &resourceIndex{table.NewStringSet(new(table.NewMeter(table.NoLimit)))}, rapid.SliceOfN(pattern, 1, 60).Draw(t, "held")
		for i, p := range held {
			x.add(defaultSwarm, uint64(i+1), []*store.Resource{{Resource: typePath + p, Shared: i%2 == 0}})
		}
		for _, wanted := range held {
			found := candidatesOf(x, typePath+wanted)
			for i, p := range held {
				if _, overlaps, _ := glob.Overlap(glob.Fold(wanted), glob.Fold(p)); overlaps && !found[uint64(i+1)] {
					t.Fatalf("a search for %s misses %s", wanted, p)
				}
			}
		}
	})
}

func TestClaimLooksOnlyAtItsNeighbours(t *testing.T) {
	x := &resourceIndex{table.NewStringSet(new(table.NewMeter(table.NoLimit)))}
	for i := range uint64(100) {
		for kind, form := range []string{"path:src/p%d/*.go", "name:n%d", "path:**/file%d.md", "path:lib/x%d.c"} {
			x.add(defaultSwarm, 4*i+uint64(kind)+1, []*store.Resource{{Resource: fmt.Sprintf(form, i)}})
		}
	}
	for resource, want := range map[string]int{
		"path:src/p7/a.go": 1, "path:src/p7/a.c": 0, "path:src/p7*.go": 11, "path:docs/*.txt": 0, "name:n7": 1,
		"path:**/file7.md": 1, "path:**/x7.c": 1, "path:lib/x7.c/*.h": 1,
	} {
		if seen := len(candidatesOf(x, resource)); seen != want {
			t.Errorf("%s is compared with %d claims, want %d", resource, seen, want)
		}
	}
}
