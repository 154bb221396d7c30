package glob

import (
	"path"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// https://github.com/automatis-tools/agents-can-communicate/issues/28
func TestNormalise(t *testing.T) {
	for pattern, want := range map[string]string{
		"src": "src/**", "src/": "src/**", "src/.": "src/**", "./src/x.go": "src/x.go", "src//a/./x.go": "src/a/x.go",
		".": "**", "./": "**", "**/**/*.go": "**/*.go", "src/**/": "src/**", ".github": ".github/**", "v1.2/": "v1.2/**",
		"src/*": "src/*", "pkg/*/internal": "pkg/*/internal/**", "pages/[id].tsx": "pages/[id].tsx", "é ü.txt": "é ü.txt",
		"": "", "/repo/src": "", "~/src": "", "C:/src": "", `src\x.go`: "", "../x": "", "a/../b": "",
		"src/**.go": "", "*.{go,md}": "", "*.[ch]": "", "a\nb": "", " src": "",
	} {
		got, err := Normalise(pattern, false)
		if got != want || (err == nil) != (want != "") {
			t.Errorf("%q gave %q, %v", pattern, got, err)
		}
		if again, _ := Normalise(got, false); again != got {
			t.Errorf("%q gave %q and then %q", pattern, got, again)
		}
	}
}

// https://github.com/jsboige/CoursIA/issues/12656
func TestOverlap(t *testing.T) {
	for _, test := range [][3]string{
		{"src/a*.go", "src/*b.go", "src/ab.go"},
		{"src/**", "**/*.go", "src/.go"},
		{"src/*.go", "src/*.md", ""},
		{"**/*.go", "**/*.md", ""},
		{"src/x.go", "**/*.md", ""},
		{"src/**", "src2/**", ""},
		{"src/*", "src/a/b.go", ""},
		{"**", "**", "x"},
		{"?.go", "é.go", "é.go"},
		{"conf.d", "conf.d/*.conf", "conf.d/.conf"},
	} {
		for _, pair := range [][2]string{{test[0], test[1]}, {test[1], test[0]}} {
			if got, ok, _ := Overlap(pair[0], pair[1]); got != test[2] || ok != (got != "") {
				t.Errorf("%q gave %q, %v", pair, got, ok)
			}
		}
	}
}

// matches is the definition, with no regard for cost.
func matches(pattern, segments []string) bool {
	switch {
	case len(pattern) == 0:
		return len(segments) == 0
	case pattern[0] == "**" && matches(pattern[1:], segments):
		return true
	case len(segments) == 0:
		return false
	case pattern[0] == "**":
		return matches(pattern, segments[1:])
	}
	ok, _ := path.Match(pattern[0], segments[0])
	return ok && matches(pattern[1:], segments[1:])
}

// allPaths holds every path of up to four segments, each of one or two letters from a and b.
func allPaths() (paths [][]string) {
	last := [][]string{nil}
	for range 4 {
		var next [][]string
		for _, parent := range last {
			for _, segment := range []string{"a", "b", "aa", "ab", "ba", "bb"} {
				next = append(next, append(parent[:len(parent):len(parent)], segment))
			}
		}
		paths, last = append(paths, next...), next
	}
	return paths
}

var somePattern = rapid.SliceOfN(
	rapid.SampledFrom([]string{"**", "*", "?", "a", "b", "ab", "a*", "*b", "?a", "*a*", "a*b", "?*?"}), 1, 3)

// A yes is proved by its own example, and a no by trying every short path.
func TestOverlapAgainstBruteForce(t *testing.T) {
	paths := allPaths()
	rapid.Check(t, func(t *rapid.T) {
		for range 20 {
			a, b := somePattern.Draw(t, "a"), somePattern.Draw(t, "b")
			textA, textB := strings.Join(a, "/"), strings.Join(b, "/")
			example, ok, _ := Overlap(textA, textB)
			if !ok {
				for _, p := range paths {
					if matches(a, p) && matches(b, p) {
						t.Fatalf("%s and %s both match %v", textA, textB, p)
					}
				}
				continue
			}
			covers := func(text string, p []string) bool {
				return matches(p, strings.Split(example, "/")) || strings.HasPrefix(example+"/", text+"/")
			}
			if !covers(textA, a) || !covers(textB, b) || strings.Contains("/"+example+"/", "//") {
				t.Fatalf("%s and %s gave %q", textA, textB, example)
			}
			if x, y := Prefix(textA), Prefix(textB); !strings.HasPrefix(x, y) && !strings.HasPrefix(y, x) {
				t.Fatalf("an index by prefix would miss %s and %s", textA, textB)
			}
		}
	})
}

func TestLongPatternsCostNoMoreThanTheirGrid(t *testing.T) {
	for _, pair := range [][2]string{
		{strings.Repeat("*a", 500) + "b", strings.Repeat("a*", 500) + "c"},
		{strings.Repeat("**/a*/", 160) + "b.x", strings.Repeat("*a/**/", 160) + "c.x"},
	} {
		if _, ok, cost := Overlap(pair[0], pair[1]); ok || cost > 2*len(pair[0])*len(pair[1]) {
			t.Errorf("overlap is %v, at a cost of %d", ok, cost)
		}
	}
}
