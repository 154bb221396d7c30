package glob

import (
	"strings"
	"testing"
	"unicode/utf8"
)

// FuzzGlob requires that a pattern has one spelling, and that an overlap is mutual and proved by its example.
func FuzzGlob(f *testing.F) {
	for _, pair := range [][2]string{
		{"src/a*.go", "src/*b.go"}, {"./src//a/.", "**/**/*.go"}, {"?.go", "é.go"}, {"conf.d", "conf.d/*.conf"},
		{"src/*.go", "src/*.md"}, {"**", "."}, {"pages/[id].tsx", "*/?*?"}, {"../x", "*.{go,md}"},
		// Each of these gave a spelling that was then refused.
		{"./ a.go", "**"}, {"./~/x", "**"}, {"~", "**"}, {"C:", "**"},
	} {
		f.Add(pair[0], pair[1])
	}
	f.Fuzz(func(t *testing.T, a, b string) {
		a, b = normalised(t, a), normalised(t, b)
		example, ok, _ := Overlap(a, b)
		mirrored, mutual, _ := Overlap(b, a)
		if ok != mutual {
			t.Fatalf("%q and %q overlap in only one order", a, b)
		}
		if !ok {
			if isCovered(a, b) || isCovered(b, a) {
				t.Fatalf("one of %q and %q covers the other, and they do not overlap", a, b)
			}
			return
		}
		for _, path := range []string{example, mirrored} {
			// A plain name also stands for what is below it.
			fits := func(pattern string) bool { return isCovered(pattern, path) || strings.HasPrefix(path, pattern+"/") }
			if !fits(a) || !fits(b) || strings.ContainsAny(path, wildcards) || strings.Contains("/"+path+"/", "//") {
				t.Fatalf("%q and %q gave %q", a, b, path)
			}
		}
		if x, y := Prefix(a), Prefix(b); !strings.HasPrefix(x, y) && !strings.HasPrefix(y, x) {
			t.Fatalf("an index by prefix would miss %q and %q", a, b)
		}
	})
}

// normalised skips a pattern that no claim could hold.
func normalised(t *testing.T, pattern string) string {
	normal, err := Normalise(pattern, false)
	if err != nil || !utf8.ValidString(pattern) || len(pattern) > 4<<10 {
		t.SkipNow()
	}
	if again, err := Normalise(normal, false); again != normal {
		t.Fatalf("%q gave %q, and then %q (%v)", pattern, normal, again, err)
	}
	return normal
}
