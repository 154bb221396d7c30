// Package grant parses, normalises and prints grants, for both the state machine and the tools that read workload records.
// It is deterministic, and does not decide what anyone may do.
package grant

import (
	"slices"
	"strings"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/glob"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/wire"
)

// The types of pattern, and the pattern that has none.
const (
	Agent      = "agent:"
	Group      = "group:"
	Queue      = "queue:"
	Key        = "key:"
	Path       = "path:"
	Name       = "name:"
	Everything = "*"
)

// patternTypes lists what each action applies to, so that a grant which could never match is refused.
var patternTypes = map[api.Action][]string{
	api.Action_ACTION_SEND:   {Agent, Group, Queue},
	api.Action_ACTION_READ:   {Key, Queue},
	api.Action_ACTION_WRITE:  {Key},
	api.Action_ACTION_TAKE:   {Agent, Queue},
	api.Action_ACTION_CLAIM:  {Path, Name},
	api.Action_ACTION_REVIEW: {Agent, Queue, Key},
}

// Word returns an action as people write it.
func Word(action api.Action) string {
	return wire.Fold(strings.TrimPrefix(action.String(), "ACTION_"))
}

// Normalise returns a pattern in its canonical form, or refuses it.
func Normalise(action api.Action, pattern string) (string, *api.Error) {
	types := patternTypes[action]
	if types == nil {
		return "", refuse.Invalid("a grant needs an action: send, read, write, take, claim or review")
	}
	kind, rest, _ := strings.Cut(pattern, ":")
	kind += ":"
	switch {
	case pattern != Everything && (rest == "" || !slices.Contains(types, kind)):
		return "", refuse.Invalid("%s is no pattern for %s; use *, or a glob after %s",
			refuse.Quote(pattern), Word(action), strings.Join(types, " or "))
	case kind == Agent || kind == Group || kind == Queue:
		return wire.Fold(pattern), nil
	case kind != Path || rest == Everything:
		return pattern, nil
	}
	// Paths are normalised as in claims, so that a grant on a folder covers a claim on it. A lone * already covers everything.
	normal, err := NormalisePath(rest, false)
	if normal == Path+Everything {
		return "", refuse.Invalid("%s is ambiguous; write path:* for every path, or path:?* for the files at the root",
			refuse.Quote(pattern))
	}
	return normal, err
}

// NormalisePath returns the resource for a glob. isFile keeps it from being taken for a folder.
func NormalisePath(pattern string, isFile bool) (string, *api.Error) {
	normal, err := glob.Normalise(pattern, isFile)
	if err != nil {
		return "", refuse.Invalid("%s would protect nothing: %v", refuse.Quote(Path+pattern), err)
	}
	return Path + normal, nil
}

// Parse reads ACTION=PATTERN, or ACTION alone for everything. It leaves the pattern as it is.
func Parse(text string) (*api.Grant, error) {
	name, pattern, narrowed := strings.Cut(text, "=")
	if !narrowed {
		pattern = Everything
	}
	action := api.Action(api.Action_value["ACTION_"+strings.ToUpper(name)])
	if action == api.Action_ACTION_UNSPECIFIED {
		return nil, refuse.Invalid("%s is no grant; write ACTION=PATTERN, such as write=key:docs/*, "+
			"with the action send, read, write, take, claim or review", refuse.Quote(text))
	}
	return &api.Grant{Action: action, Pattern: pattern}, nil
}

// Text writes a grant as [Parse] reads it.
func Text(action api.Action, pattern string) string {
	if pattern == Everything {
		return Word(action)
	}
	return Word(action) + "=" + pattern
}
