package glob

import (
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestCovers(t *testing.T) {
	for pair, want := range map[[2]string]bool{
		{"src/**", "src/**"}: true, {"src/**", "src/a/*.go"}: true, {"src/**/*.go", "src/x.go"}: true,
		{"**/*.go", "src/**/a?.go"}: true, {"v?/**", "v1/*"}: true, {"?.go", "é.go"}: true,
		{"src/**", "src2/**"}: false, {"src/**", "**"}: false, {"src/*", "src/**"}: false, {"src/*", "src/a/b.go"}: false,
		{"*.md", "**/*.md"}: false, {"?.go", "*.go"}: false, {"a.go", "?.go"}: false,
	} {
		if got, _ := Covers(pair[0], pair[1]); got != want {
			t.Errorf("%q gave %v", pair, got)
		}
	}
}

// A yes must hold for every short path, and for a plain path the answer must be exact.
func TestCoversAgainstBruteForce(t *testing.T) {
	paths := allPaths()
	rapid.Check(t, func(t *rapid.T) {
		outer := somePattern.Draw(t, "outer")
		covers := func(inner []string) bool { return isCovered(strings.Join(outer, "/"), strings.Join(inner, "/")) }
		var outside [][]string
		for _, p := range paths {
			if covers(p) != matches(outer, p) {
				t.Fatalf("%v is wrong about %v", outer, p)
			} else if !covers(p) {
				outside = append(outside, p)
			}
		}
		for range 20 {
			inner := somePattern.Draw(t, "inner")
			if !covers(inner) {
				continue
			}
			for _, p := range outside {
				if matches(inner, p) {
					t.Fatalf("%v does not cover %v, which matches %v", outer, inner, p)
				}
			}
		}
	})
}

func isCovered(outer, inner string) bool {
	ok, _ := Covers(outer, inner)
	return ok
}
