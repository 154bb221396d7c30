// Package guard keeps a commit from changing paths that another agent has claimed:
// it finds such paths, and puts the check into git's pre-commit hook.
package guard

import (
	"slices"
	"strings"

	"golang.org/x/text/unicode/norm"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/glob"
)

// literal replaces the wildcards in a file's name with characters that no claim can hold, so that only
// a claim's own wildcard matches them.
var literal = strings.NewReplacer("*", "\x01", "?", "\x02")

// Violation is a path under another agent's claim.
type Violation struct {
	Path     string
	Claim    *api.Claim
	Resource *api.Resource
}

// Check returns the paths that other agents have claimed, except those on which the committer has a
// shared claim too. With ignoreCase, every claim matches in any case.
func Check(paths []string, claims []*api.Claim, own []string, ignoreCase bool) (found []Violation) {
	for _, path := range paths {
		var theirs *Violation
		ours, spelt := false, literal.Replace(norm.NFC.String(path))
		for _, claim := range claims {
			at := slices.IndexFunc(claim.Resources, func(r *api.Resource) bool {
				return matches(r.Resource, spelt, ignoreCase || r.IgnoreCase)
			})
			if at >= 0 && slices.Contains(own, claim.Agent) {
				ours = true
			} else if at >= 0 && (theirs == nil || theirs.Resource.Shared) {
				theirs = &Violation{path, claim, claim.Resources[at]}
			}
		}
		if theirs != nil && (!ours || !theirs.Resource.Shared) {
			found = append(found, *theirs)
		}
	}
	return found
}

// matches compares in Unicode NFC, since macOS treats composed and decomposed letters alike.
func matches(resource, path string, ignoreCase bool) bool {
	pattern, isPath := strings.CutPrefix(norm.NFC.String(resource), "path:")
	if ignoreCase {
		pattern, path = glob.Fold(pattern), glob.Fold(path)
	}
	if prefix := glob.Prefix(pattern); !isPath || !strings.HasPrefix(path+"/", prefix) && !strings.HasPrefix(prefix, path+"/") {
		return false
	}
	_, ok, _ := glob.Overlap(pattern, path)
	return ok
}
