package fsm

import (
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/glob"
	"github.com/ruchehq/ruche/internal/grant"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
)

const (
	actionSend   = api.Action_ACTION_SEND
	actionRead   = api.Action_ACTION_READ
	actionWrite  = api.Action_ACTION_WRITE
	actionTake   = api.Action_ACTION_TAKE
	actionClaim  = api.Action_ACTION_CLAIM
	actionReview = api.Action_ACTION_REVIEW
)

const (
	typeAgent  = grant.Agent
	typeGroup  = grant.Group
	typeQueue  = grant.Queue
	typeKey    = grant.Key
	typePath   = grant.Path
	typeName   = grant.Name
	everything = grant.Everything
)

func actionName(action api.Action) string {
	return grant.Word(action)
}

func (t *tx) checkGrant(action api.Action, pattern string) (*store.Grant, *api.Error) {
	if err := t.checkSize("the pattern", pattern); err != nil {
		return nil, err
	}
	normal, err := grant.Normalise(action, pattern)
	return &store.Grant{Action: action, Pattern: normal}, err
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

// may reports whether the caller has a grant for an action on a resource. An operator may do everything.
func (t *tx) may(action api.Action, kind, thing string) bool {
	if t.agent == nil {
		return true
	}
	t.meter.Charge(len(t.agent.Grants) / matchStepsPerUnit)
	return slices.ContainsFunc(t.agent.Grants, func(grant *store.Grant) bool {
		if grant.Action != action {
			return false
		}
		pattern, typed := strings.CutPrefix(grant.Pattern, kind)
		if pattern == everything || !typed {
			return pattern == everything
		}
		match := matches
		if kind == typePath {
			match = glob.Covers
		}
		ok, steps := match(pattern, thing)
		t.meter.Charge(1 + steps/matchStepsPerUnit)
		return ok
	})
}

// mayReview reports whether the caller has any review grant.
func (t *tx) mayReview() bool {
	return t.agent == nil || slices.ContainsFunc(t.agent.Grants, func(g *store.Grant) bool { return g.Action == actionReview })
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
func matches(pattern, text string) (ok bool, steps int) {
	g, i, star, retry := 0, 0, -1, 0
	for ; i < len(text); steps++ {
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
			return false, steps
		}
	}
	return strings.Trim(pattern[g:], "*") == "", steps + len(pattern) - g
}
