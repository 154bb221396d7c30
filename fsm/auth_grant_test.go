package fsm

import (
	"regexp"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestMatches(t *testing.T) {
	for _, c := range []struct {
		glob, text string
		want       bool
	}{
		{"", "", true},
		{"*", "", true},
		{"?", "", false},
		{"plan", "plans", false},
		{"notes/*", "notes/a/b", true},
		{"notes/*", "notes", false},
		{"*ab", "aab", true},
		{"?", "é", true},
		{"??", "é", false},
		{"*??", "€", false},
		{"[a]", "a", false},
		{"a", "*", false},
		// A matcher that backtracks to every star would not return.
		{strings.Repeat("*a", 50) + "b", strings.Repeat("a", 1000), false},
	} {
		if got, _ := matches(c.glob, c.text); got != c.want {
			t.Errorf("matches(%q, %q) = %v", c.glob, c.text, got)
		}
	}
}

func TestMatchesAgreesWithRegexp(t *testing.T) {
	texts := rapid.StringOfN(rapid.SampledFrom([]rune("*?aéè")), 0, 6, -1)
	rapid.Check(t, func(t *rapid.T) {
		glob := texts.Draw(t, "glob")
		pattern := regexp.MustCompile("^" + strings.NewReplacer("*", ".*", "?", ".").Replace(glob) + "$")
		for _, text := range rapid.SliceOfN(texts, 20, 20).Draw(t, "texts") {
			if got, _ := matches(glob, text); got != pattern.MatchString(text) {
				t.Fatalf("matches(%q, %q) = %v", glob, text, got)
			}
		}
	})
}
