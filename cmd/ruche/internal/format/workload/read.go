package workload

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cmd/ruche/internal/format/document"
	"github.com/ruchehq/ruche/cmd/ruche/internal/format/duration"
	"github.com/ruchehq/ruche/internal/grant"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/wire"
)

// maxList is as many groups or grants as a cluster lets an agent have. It bounds every list of texts.
const maxList = 256

// Parse reads a record in YAML or JSON. Its error is a [document.Faults].
func Parse(text string) (*Record, error) {
	top, err := document.Parse(text)
	if err == nil {
		err = checkShape(top)
	}
	if err != nil {
		return nil, err
	}
	r := &Record{}
	// The schema has vouched for the types.
	plain, _ := json.Marshal(top.Value)
	if err := json.Unmarshal(plain, r); err != nil {
		return nil, document.Fail(0, "%v", err)
	}
	s := &speller{}
	s.record(r, top)
	if len(s.faults) == 0 && len(r.kept()) > document.MaxBytes {
		s.faults.Add(0, "written out in full, it is over the limit of %d bytes", document.MaxBytes)
	}
	return r, s.faults.Err()
}

// speller gives each thing its one spelling, and finds the faults that a schema cannot.
type speller struct {
	faults document.Faults
	owned  []ownedPath
}

func (s *speller) record(r *Record, at *document.Node) {
	r.Swarm = wire.Fold(r.Swarm)
	r.Requires = s.list(r.Requires, at.At("requires"), spellName)
	r.Groups = named(s, r.Groups, at.At("groups"), func(_ string, group *Group, at *document.Node) {
		group.Authority = s.list(group.Authority, at.At("authority"), spellGrant)
	})
	r.Agents = named(s, r.Agents, at.At("agents"), func(name string, agent *Agent, at *document.Node) {
		s.agent(r, name, agent, at)
	})
	r.Routing.Queues = s.list(r.Routing.Queues, at.At("routing", "queues"), spellName)
	r.Routing.Endpoints = s.list(r.Routing.Endpoints, at.At("routing", "endpoints"), spellEndpoint)
	for i := range r.Evidence {
		e := &r.Evidence[i]
		e.Digest = wire.Fold(e.Digest)
		if _, err := time.Parse(time.DateOnly, e.Date); err != nil {
			s.faults.Add(at.At("evidence", strconv.Itoa(i), "date").Line, "there is no day %s", e.Date)
		}
	}
	s.continuity(&r.Continuity, at.At("continuity"))
	checkOwners(s.owned, &s.faults)
}

func (s *speller) agent(r *Record, name string, agent *Agent, at *document.Node) {
	agent.Groups = s.list(agent.Groups, at.At("groups"), func(text string) (string, error) {
		if _, listed := r.Groups[wire.Fold(text)]; !listed {
			return "", fmt.Errorf("there is no group %s; add it under groups", refuse.Quote(text))
		}
		return spellName(text)
	})
	agent.Authority = s.list(agent.Authority, at.At("authority"), spellGrant)
	for i, text := range agent.Owns {
		if path, err := spellPath(text); err == nil {
			s.owned = append(s.owned, ownedPath{name, path, at.At("owns", strconv.Itoa(i)).Line})
		}
	}
	agent.Owns = s.list(agent.Owns, at.At("owns"), spellPath)
	if count := len(r.authorityOf(*agent)); count > maxList {
		s.faults.Add(at.Line, "%s has %d grants, with its groups' and its paths; use wider patterns, to keep to %d", name, count, maxList)
	}
	s.continuity(&agent.Continuity, at.At("continuity"))
}

func (s *speller) continuity(c *Continuity, at *document.Node) {
	c.Keys = s.list(c.Keys, at.At("keys"), func(text string) (string, error) { return text, CheckKeys(text) })
	if age, err := duration.Parse(c.MaxAge); c.MaxAge != "" && (err != nil || age <= 0) {
		s.faults.Add(at.At("maxAge").Line, "maxAge must be a duration above 0, such as 36h")
	}
}

// named folds the names in a map, in the order of the file.
func named[V any](s *speller, written map[string]V, at *document.Node, spell func(string, *V, *document.Node)) map[string]V {
	folded, lines := map[string]V{}, map[string]int{}
	for _, name := range slices.SortedStableFunc(slices.Values(slices.Sorted(maps.Keys(written))), func(a, b string) int {
		return at.At(a).Line - at.At(b).Line
	}) {
		value, id := written[name], wire.Fold(name)
		if first, repeated := lines[id]; repeated {
			s.faults.Add(at.At(name).Line, "%s is already on line %d, and names ignore case; keep one", refuse.Quote(name), first)
		}
		spell(id, &value, at.At(name))
		folded[id], lines[id] = value, at.At(name).Line
	}
	return folded
}

// list drops repeats.
func (s *speller) list(written []string, at *document.Node, spell func(string) (string, error)) (spelt []string) {
	if len(written) > maxList {
		s.faults.Add(at.Line, "this list has over %d entries; use wider patterns", maxList)
		return nil
	}
	for i, text := range written {
		normal, err := spell(text)
		if refusal, ok := errors.AsType[*api.Error](err); ok {
			err = errors.New(refusal.Message)
		}
		if err != nil {
			s.faults.Add(at.At(strconv.Itoa(i)).Line, "%v", err)
		}
		spelt = including(spelt, normal)
	}
	return spelt
}

func spellName(text string) (string, error) {
	return wire.Fold(text), nil
}

func spellGrant(text string) (string, error) {
	parsed, err := grant.Parse(text)
	if err != nil {
		return "", err
	}
	pattern, refusal := grant.Normalise(parsed.Action, parsed.Pattern)
	if refusal != nil {
		return "", refusal
	}
	return grant.Text(parsed.Action, pattern), nil
}

func spellPath(text string) (string, error) {
	resource, refusal := grant.NormalisePath(strings.TrimPrefix(text, grant.Path), false)
	if refusal != nil {
		return "", refusal
	}
	// As a grant, a lone * would be every path.
	if resource == grant.Path+grant.Everything {
		return "", errors.New("* is ambiguous; write ** for every path, or ?* for the files at the root")
	}
	return strings.TrimPrefix(resource, grant.Path), nil
}

// spellEndpoint does not repeat the text, which may hold a password.
func spellEndpoint(text string) (string, error) {
	switch u, err := url.Parse(text); {
	case err != nil || u.Scheme == "" || u.Host == "":
		return "", errors.New("an endpoint is a URL, such as https://ruche.example:7420")
	case u.User != nil || u.RawQuery != "" || u.Fragment != "":
		return "", errors.New("this endpoint has a user, a query or a fragment, which may be a credential; remove that part")
	}
	return text, nil
}

// CheckKeys refuses a choice of keys that is neither a key nor a prefix.
func CheckKeys(text string) error {
	if text == "" || strings.Contains(strings.TrimSuffix(text, "*"), "*") {
		return fmt.Errorf("%s is neither a key nor a prefix; * can only come last", refuse.Quote(text))
	}
	return nil
}
