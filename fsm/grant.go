package fsm

import (
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/glob"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
	"github.com/ruchehq/ruche/internal/wire"
)

const (
	actionSend   = api.Action_ACTION_SEND
	actionRead   = api.Action_ACTION_READ
	actionWrite  = api.Action_ACTION_WRITE
	actionTake   = api.Action_ACTION_TAKE
	actionClaim  = api.Action_ACTION_CLAIM
	actionReview = api.Action_ACTION_REVIEW
)

// The types of pattern, and the pattern that has none.
const (
	typeAgent  = "agent:"
	typeGroup  = "group:"
	typeQueue  = "queue:"
	typeKey    = "key:"
	typePath   = "path:"
	typeName   = "name:"
	everything = "*"
)

// patternTypes lists what each action applies to, so that a grant which could never match is refused.
var patternTypes = map[api.Action][]string{
	actionSend:   {typeAgent, typeGroup, typeQueue},
	actionRead:   {typeKey, typeQueue},
	actionWrite:  {typeKey},
	actionTake:   {typeAgent, typeQueue},
	actionClaim:  {typePath, typeName},
	actionReview: {typeAgent, typeQueue, typeKey},
}

func actionName(action api.Action) string {
	return wire.Fold(strings.TrimPrefix(action.String(), "ACTION_"))
}

func (t *tx) checkGrant(action api.Action, pattern string) (*store.Grant, *api.Error) {
	types := patternTypes[action]
	if types == nil {
		return nil, refuse.Invalid("a grant needs an action: send, read, write, take, claim or review")
	}
	if err := t.checkSize("the pattern", pattern); err != nil {
		return nil, err
	}
	kind, rest, _ := strings.Cut(pattern, ":")
	kind += ":"
	if pattern != everything && (rest == "" || !slices.Contains(types, kind)) {
		return nil, refuse.Invalid("%s is no pattern for %s; use *, or a glob after %s",
			refuse.Quote(pattern), actionName(action), strings.Join(types, " or "))
	}
	if kind == typeAgent || kind == typeGroup || kind == typeQueue {
		pattern = wire.Fold(pattern)
	}
	// Spelt as claims are, so that a grant on a folder covers a claim on it. A lone * already covers all.
	if kind == typePath && rest != everything {
		normal, err := t.checkResource(pattern)
		if err != nil {
			return nil, err
		}
		if normal == typePath+everything {
			return nil, refuse.Invalid("%s is ambiguous; write path:* for every path, or path:?* for the files at the root",
				refuse.Quote(pattern))
		}
		pattern = normal
	}
	return &store.Grant{Action: action, Pattern: pattern}, nil
}

func showGrants(grants []*store.Grant) (shown []*api.Grant) {
	for _, grant := range grants {
		shown = append(shown, &api.Grant{Action: grant.Action, Pattern: grant.Pattern})
	}
	return shown
}

func sameGrant(grant *store.Grant) func(*store.Grant) bool {
	return func(other *store.Grant) bool { return other.Action == grant.Action && other.Pattern == grant.Pattern }
}

// may reports whether the caller holds action on a thing. An operator holds all.
func (t *tx) may(action api.Action, kind, thing string) bool {
	if t.agent == nil {
		return true
	}
	return slices.ContainsFunc(t.agent.Grants, func(grant *store.Grant) bool {
		if grant.Action != action {
			return false
		}
		pattern, typed := strings.CutPrefix(grant.Pattern, kind)
		switch {
		case pattern == everything:
			return true
		case kind == typePath:
			return typed && glob.Covers(pattern, thing)
		}
		return typed && matches(pattern, thing)
	})
}

func (t *tx) require(action api.Action, kind, thing string) *api.Error {
	if t.may(action, kind, thing) {
		return nil
	}
	return refuse.With(api.ReasonForbidden, "%s has no %s grant on %s; ask an operator for it with RequestAuthority",
		t.actor, actionName(action), refuse.Quote(kind+thing))
}

// matches reports whether text fits a pattern in which * is any run of characters
// and ? is any one. It backtracks only to the last star, so it is at worst quadratic.
func matches(pattern, text string) bool {
	g, i, star, retry := 0, 0, -1, 0
	for i < len(text) {
		switch {
		case g < len(pattern) && pattern[g] == '*':
			g++
			star, retry = g, i
		case g < len(pattern) && pattern[g] == '?':
			_, width := utf8.DecodeRuneInString(text[i:])
			g, i = g+1, i+width
		case g < len(pattern) && pattern[g] == text[i]:
			g, i = g+1, i+1
		case star >= 0:
			_, width := utf8.DecodeRuneInString(text[retry:])
			retry += width
			g, i = star, retry
		default:
			return false
		}
	}
	return strings.Trim(pattern[g:], "*") == ""
}
