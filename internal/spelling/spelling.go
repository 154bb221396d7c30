// Package spelling suggests what a misspelt name was meant to be. The state machine stores what [Near]
// and [DidYouMean] return, so their results must not change, and the package may use no clock or randomness.
package spelling

import (
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// MaxBytes is the length of the longest name that is compared.
const MaxBytes = 64

// Near returns up to three candidates that begin with text or are within two edits of it, the nearest first.
func Near(text string, candidates []string) []string {
	const maxEdits, maxResults = 2, 3
	if text == "" || len(text) > MaxBytes {
		return nil
	}
	var near []string
	for _, name := range candidates {
		if name != "" && len(name) <= MaxBytes && (strings.HasPrefix(name, text) || levenshtein.ComputeDistance(name, text) <= maxEdits) {
			near = append(near, name)
		}
	}
	slices.Sort(near)
	near = slices.Compact(near)
	slices.SortStableFunc(near, func(a, b string) int {
		return levenshtein.ComputeDistance(a, text) - levenshtein.ComputeDistance(b, text)
	})
	return near[:min(len(near), maxResults)]
}

// Nearest returns the best of [Near], or "". It compares the names' [Plain] forms.
func Nearest(text string, candidates []string) string {
	plain := make([]string, len(candidates))
	for i, name := range candidates {
		plain[i] = Plain(name)
	}
	text = Plain(text)
	near := Near(text, plain)
	// Any two-letter name is within two edits of any other.
	if len(near) == 0 || levenshtein.ComputeDistance(near[0], text) >= len(text) {
		return ""
	}
	return candidates[slices.Index(plain, near[0])]
}

var separators = strings.NewReplacer("-", "", "_", "", " ", "")

// Plain drops letter case and separators, so that data-dir, DATA_DIR and dataDir are equal.
func Plain(name string) string {
	return separators.Replace(strings.ToLower(name))
}

// DidYouMean offers some names as a question.
func DidYouMean(names ...string) string {
	return "did you mean " + strings.Join(names, " or ") + "?"
}
