package bridge_test

import (
	"context"
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/bridge"
	"github.com/ruchehq/ruche/cmd/ruche/internal/repo/coding"
)

func unconnected(t *testing.T) bridge.Config {
	return bridge.Config{Session: coding.New(coding.Origin{}), Connect: func(context.Context) (*client.Client, error) {
		t.Error("the bridge went to the cluster")
		return nil, context.Canceled
	}}
}

func TestTheToolsAreFewSmallAndPlain(t *testing.T) {
	listed := must(start(t, unconnected(t)).ListTools(t.Context(), nil))(t)
	if size := len(must(json.Marshal(listed))(t)); len(listed.Tools) > 12 || size > 10_000 {
		t.Errorf("there are %d tools, in %d bytes", len(listed.Tools), size)
	}
	for _, tool := range listed.Tools {
		// Any union, reference or nested object fails to decode.
		var schema struct {
			Type                 string
			Required             []string
			AdditionalProperties bool
			Properties           map[string]struct {
				Type, Description string
				Enum              []string
				Items             struct{ Type string }
			}
		}
		decoder := json.NewDecoder(strings.NewReader(string(must(json.Marshal(tool.InputSchema))(t))))
		decoder.DisallowUnknownFields()
		if err := decoder.Decode(&schema); err != nil || tool.Name == "status" && len(schema.Properties) > 0 {
			t.Errorf("%s has the schema %v: %v", tool.Name, tool.InputSchema, err)
		}
		for name, p := range schema.Properties {
			if p.Type == "array" {
				p.Type = p.Items.Type
			}
			if !slices.Contains([]string{"string", "integer", "boolean"}, p.Type) ||
				regexp.MustCompile("token|lease|fence|epoch|idempot").MatchString(name) {
				t.Errorf("%s takes %s, of type %s", tool.Name, name, p.Type)
			}
		}
	}
}

func TestADormantBridgeListsOnlyStatus(t *testing.T) {
	config := unconnected(t)
	config.Dormant = true
	m := start(t, config)
	if tools := must(m.ListTools(t.Context(), nil))(t).Tools; len(tools) != 1 || tools[0].Name != "status" ||
		m.InitializeResult().Instructions != "" {
		t.Errorf("it offers %v, and instructs %q", tools, m.InitializeResult().Instructions)
	}
}

func TestAMalformedFirstCallIsExplainedAndTakesNoLease(t *testing.T) {
	m := start(t, unconnected(t))
	m.refused("claim", args{"path": "src"}, `INVALID: claim has no argument "path"; it takes paths, reason, shared`)
	m.refused("claim", args{"paths": []string{}}, "paths is missing")
	m.refused("claim", args{"paths": []any{args{}}}, "its type is array of strings")
	m.refused("status", args{"all": true}, "it takes none")
	m.refused("take", args{"id": -1}, "id cannot be -1; its type is integer")
	m.refused("take", args{"id": "seven"}, "its type is integer")
	m.refused("update_task", args{"id": 1, "action": "done"}, "action must be one of: progress, complete")
}

func TestArgumentsThatCanMeanOnlyOneThingAreTaken(t *testing.T) {
	s := newSwarm(t)
	m := s.join("ann")
	first := m.assign("one", "to", nil, "after", "")
	second := m.assign("two", "after", []string{f("%d", first)})
	m.ok("read", args{"id": f("%d", second), "key": ""}, "blocked", f("comes after %d", first))
	m.ok("claim", args{"paths": "a.go", "shared": "true"}, `a.go \(shared\)`)
	m.ok("claim", args{"paths": `["b.go", "c.go"]`}, "You hold b.go, c.go")
	m.ok("put", args{"key": "k", "value": "", "parent": "0"}, "Wrote")
}

func TestRepliesKeepToTheirBudgetsAndSayHowToGetTheRest(t *testing.T) {
	s := newSwarm(t)
	const many = 45
	long := strings.Repeat("é\x1b\"", 200)
	lead, m := s.join("lead"), s.join("ann")
	for i := range many {
		s.AddAgent(f("peer-%d-%s", i, strings.Repeat("x", 40)))
		lead.assign(f("%d %s", i, long))
		m.assign(f("%d %s", i, long), "to", "lead")
		lead.ok("send", args{"to": "ann", "subject": f("%d %s", i, long), "body": f("body %d", i)})
		lead.ok("claim", args{"paths": f("theirs/%d/%s", i, strings.Repeat("p", 500)), "reason": long})
		m.ok("claim", args{"paths": f("mine/%d/%s", i, strings.Repeat("p", 500))})
		m.ok("put", args{"key": f("k%d%s", i, long), "value": "x", "parent": 0})
		m.refused("put", args{"key": f("k%d%s", i, long), "value": "y", "parent": 0})
	}
	m.ok("take", nil)
	for _, claim := range s.claims()[:20] {
		must(s.Operator.ForceRelease(t.Context(), &api.ForceReleaseRequest{Fence: claim.Fence, Reason: long}))(t)
	}
	m.ok("list", args{"what": "claims"}, "LOST: 6 more; see: list what=lost")

	status := m.ok("status", nil, "You are ann", `Your tasks.*\n- \d+ from lead: "0 `, "!\x1b")
	if len(status) > 2048 {
		t.Errorf("status has %d bytes:\n%s", len(status), status)
	}
	for what, want := range map[string]int{
		"ready": many - 1, "assigned": many, "messages": many, "claims": 2*many - 20,
		"agents": many + 1, "conflicts": many, "keys": many, "lost": 10,
	} {
		if what != "keys" && !regexp.MustCompile(`\d+ more: list what=`+what).MatchString(string(status)) {
			t.Errorf("status does not say how to get the rest of %s:\n%s", what, status)
		}
		got := 0
		for offset := uint64(0); got == 0 || offset != 0; {
			page := m.ok("list", args{"what": what, "offset": offset})
			offset = page.after("the same call with offset=")
			got += strings.Count(string(page), "\n- ") - int(min(offset, 1))
		}
		if got != want {
			t.Errorf("the pages of %s hold %d items, want %d", what, got, want)
		}
	}
	var read string
	for range many {
		read += m.ok("read", nil).quoted() + "\n"
	}
	for i := range many {
		if strings.Count(read, f("body %d\n", i)) != 1 {
			t.Fatalf("message %d was not read once", i)
		}
	}
}

func TestALongTextComesWholeInPages(t *testing.T) {
	s := newSwarm(t)
	ann, bob := s.join("ann"), s.join("bob")
	body := strings.Repeat("añ€😀", 5000)
	id := ann.ok("send", args{"to": "bob", "body": body}).after("message ")
	got := ""
	for page := bob.ok("read", nil, f("For the rest: read id=%d offset=", id)); ; {
		got += strings.TrimSuffix(page.quoted(), "\n")
		if page.after("offset=") == 0 {
			break
		}
		page = bob.ok("read", args{"id": id, "offset": page.after("offset=")})
	}
	if got != body {
		t.Errorf("the pages hold %d bytes, want %d", len(got), len(body))
	}
	bob.ok("read", args{"id": id, "offset": 1 << 40}, "nothing at that offset")
}
