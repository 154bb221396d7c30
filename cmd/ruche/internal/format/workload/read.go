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

// Parse reads a record in YAML or JSON. Its error is a [document.Problems].
func Parse(text string) (*Record, error) {
	root, err := document.Parse(text)
	if err == nil {
		err = checkSchema(root)
	}
	if err != nil {
		return nil, err
	}
	r := &Record{}
	// The schema has checked the types.
	plain, _ := json.Marshal(root.Value)
	if err := json.Unmarshal(plain, r); err != nil {
		return nil, document.Errorf(0, "%v", err)
	}
	n := &normaliser{}
	n.record(r, root)
	if len(n.problems) == 0 && len(r.stored()) > document.MaxBytes {
		n.problems.Add(0, "written out in full, it is over the limit of %d bytes", document.MaxBytes)
	}
	return r, n.problems.Err()
}

// normaliser puts each name, grant and path in its canonical form, and finds the problems that the schema cannot.
type normaliser struct {
	problems document.Problems
	owned    []ownedPath
}

func (n *normaliser) record(r *Record, at *document.Node) {
	r.Swarm = wire.Fold(r.Swarm)
	r.Requires = n.list(r.Requires, at.At("requires"), normaliseName)
	r.Groups = foldNames(n, r.Groups, at.At("groups"), func(_ string, group *Group, at *document.Node) {
		group.Authority = n.list(group.Authority, at.At("authority"), normaliseGrant)
	})
	r.Agents = foldNames(n, r.Agents, at.At("agents"), func(name string, agent *Agent, at *document.Node) {
		n.agent(r, name, agent, at)
	})
	n.flow(r, at)
	r.Routing.Queues = n.list(r.Routing.Queues, at.At("routing", "queues"), normaliseName)
	r.Routing.Endpoints = n.list(r.Routing.Endpoints, at.At("routing", "endpoints"), checkEndpoint)
	for i := range r.Evidence {
		e := &r.Evidence[i]
		e.Digest = wire.Fold(e.Digest)
		if _, err := time.Parse(time.DateOnly, e.Date); err != nil {
			n.problems.Add(at.At("evidence", strconv.Itoa(i), "date").Line, "there is no day %s", e.Date)
		}
	}
	n.continuity(&r.Continuity, at.At("continuity"))
	checkOwners(n.owned, &n.problems)
}

func (n *normaliser) agent(r *Record, name string, agent *Agent, at *document.Node) {
	agent.Groups = n.list(agent.Groups, at.At("groups"), func(text string) (string, error) {
		if _, listed := r.Groups[wire.Fold(text)]; !listed {
			return "", fmt.Errorf("there is no group %s; add it under groups", refuse.Quote(text))
		}
		return normaliseName(text)
	})
	agent.Authority = n.list(agent.Authority, at.At("authority"), normaliseGrant)
	for i, text := range agent.Owns {
		if path, err := normalisePath(text); err == nil {
			n.owned = append(n.owned, ownedPath{name, path, at.At("owns", strconv.Itoa(i)).Line})
		}
	}
	agent.Owns = n.list(agent.Owns, at.At("owns"), normalisePath)
	if count := len(r.grantsOf(*agent)); count > maxList {
		n.problems.Add(at.Line, "%s has %d grants, with its groups' and its paths; use wider patterns, to keep to %d", name, count, maxList)
	}
	n.continuity(&agent.Continuity, at.At("continuity"))
}

func (n *normaliser) continuity(c *Continuity, at *document.Node) {
	c.Keys = n.list(c.Keys, at.At("keys"), func(text string) (string, error) { return text, CheckKeys(text) })
	if age, err := duration.Parse(c.MaxAge); c.MaxAge != "" && (err != nil || age <= 0) {
		n.problems.Add(at.At("maxAge").Line, "maxAge must be a duration above 0, such as 36h")
	}
}

// foldNames lower-cases the keys of a map and normalises its values, in the order of the file.
func foldNames[V any](n *normaliser, written map[string]V, at *document.Node, visit func(string, *V, *document.Node)) map[string]V {
	folded, lines := map[string]V{}, map[string]int{}
	names := slices.Sorted(maps.Keys(written))
	slices.SortStableFunc(names, func(a, b string) int { return at.At(a).Line - at.At(b).Line })
	for _, name := range names {
		value, id := written[name], wire.Fold(name)
		if first, repeated := lines[id]; repeated {
			n.problems.Add(at.At(name).Line, "%s is already on line %d, and names ignore case; keep one", refuse.Quote(name), first)
		}
		visit(id, &value, at.At(name))
		folded[id], lines[id] = value, at.At(name).Line
	}
	return folded
}

// list normalises each entry, and drops duplicates.
func (n *normaliser) list(written []string, at *document.Node, normalise func(string) (string, error)) (result []string) {
	if len(written) > maxList {
		n.problems.Add(at.Line, "this list has over %d entries; use wider patterns", maxList)
		return nil
	}
	for i, text := range written {
		normal, err := normalise(text)
		if refusal, ok := errors.AsType[*api.Error](err); ok {
			err = errors.New(refusal.Message)
		}
		if err != nil {
			n.problems.Add(at.At(strconv.Itoa(i)).Line, "%v", err)
		}
		result = appendUnique(result, normal)
	}
	return result
}

func normaliseName(text string) (string, error) {
	return wire.Fold(text), nil
}

func normaliseGrant(text string) (string, error) {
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

func normalisePath(text string) (string, error) {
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

// checkEndpoint does not repeat the text, which may hold a password.
func checkEndpoint(text string) (string, error) {
	switch u, err := url.Parse(text); {
	case err != nil || u.Scheme == "" || u.Host == "":
		return "", errors.New("an endpoint is a URL, such as https://ruche.example:7420")
	case u.User != nil || u.RawQuery != "" || u.Fragment != "":
		return "", errors.New("this endpoint has a user, a query or a fragment, which may be a credential; remove that part")
	}
	return text, nil
}

// CheckKeys returns an error unless text is a key, or a prefix that ends in *.
func CheckKeys(text string) error {
	if text == "" || strings.Contains(strings.TrimSuffix(text, "*"), "*") {
		return fmt.Errorf("%s is neither a key nor a prefix; * can only come last", refuse.Quote(text))
	}
	return nil
}
