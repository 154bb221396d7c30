package fsm

import (
	"encoding/hex"
	"strings"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/spelling"
	"github.com/ruchehq/ruche/internal/store"
	"github.com/ruchehq/ruche/internal/wire"
)

// checkName validates the name of an agent, group, swarm or node, and returns it in lower case.
func (t *tx) checkName(what, text string) (string, *api.Error) {
	if err := t.checkSize("the "+what+"'s name", text); err != nil {
		return "", err
	}
	folded := wire.Fold(text)
	if !wire.IsName(folded) {
		return "", refuse.Invalid("%s is no valid %s name; use letters, digits and, after the first, . _ or -",
			refuse.Quote(text), what)
	}
	return folded, nil
}

func checkHash(field, text string) ([]byte, *api.Error) {
	hash, err := hex.DecodeString(text)
	if err != nil || len(hash) != 32 {
		return nil, refuse.Invalid("%s must be a SHA-256 in 64 hex digits; make a random secret and send its hash", field)
	}
	return hash, nil
}

// nameSource visits names in order from one on, until visit returns false. It passes "" for a name that must not be
// suggested, so that the name still counts as scanned.
type nameSource func(from string, visit func(string) bool)

func (t *tx) agentNames(from string, visit func(string) bool) {
	t.agents.Ascend(join(t.swarm, from), func(a *store.Agent) bool {
		offered := a.Name
		if a.Revoked {
			offered = ""
		}
		return a.Swarm == t.swarm && visit(offered)
	})
}

func (t *tx) groupNames(from string, visit func(string) bool) {
	for more := true; more; {
		more = false
		t.members.Ascend(join(t.swarm, from), func(member string) bool {
			if rest, ok := strings.CutPrefix(member, t.swarm+separator); ok {
				group, _, _ := strings.Cut(rest, separator)
				// \x01 sorts after every member of this group and before the next group.
				from, more = group+"\x01", visit(group)
			}
			return false
		})
	}
}

// nearNames returns up to three names that look like text. In a large swarm it
// looks only at the first names and at those that begin like text.
func (t *tx) nearNames(text string, source nameSource) []string {
	const scanned = 512
	if text == "" || len(text) > spelling.MaxBytes {
		return nil
	}
	var names []string
	for _, from := range []string{"", text[:len(text)/2]} {
		left := scanned
		source(from, func(name string) bool {
			t.meter.Charge(min(len(name), spelling.MaxBytes) * len(text) / matchStepsPerUnit)
			names = append(names, name)
			left--
			return left > 0
		})
	}
	return spelling.Near(text, names)
}

// suggest ends a refusal with near names, or else with advice.
func suggest(err *api.Error, near []string, advice string) *api.Error {
	if len(near) > 0 {
		advice = spelling.DidYouMean(near...)
	}
	err.Suggestions = near
	err.Message += "; " + advice
	return err
}
