package bridge_test

import (
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/bridge"
	"github.com/ruchehq/ruche/cmd/ruche/internal/repo/coding"
	"github.com/ruchehq/ruche/tests/testcluster"
)

const replyBytes = 8 << 10

type args = map[string]any

// swarm is a cluster, and its agents' tokens.
type swarm struct {
	*testcluster.Cluster
	t      *testing.T
	tokens sync.Map
	// machine holds the records of the bridges' sessions, and latest the last model to join as each agent.
	machine coding.Folder
	latest  map[string]*model
}

func newSwarm(t *testing.T) *swarm {
	t.Parallel()
	return &swarm{
		Cluster: testcluster.Start(t, testcluster.Options{Nodes: 1}), t: t, machine: coding.Folder(t.TempDir()), latest: map[string]*model{},
	}
}

// join starts a bridge for an agent. A new one can preview queues, as those of ruche setup can.
func (s *swarm) join(name string, adjust ...func(*bridge.Config)) *model {
	if _, exists := s.tokens.Load(name); !exists {
		s.tokens.Store(name, s.AddAgent(name, "all"))
		s.change(&api.UpdateAgentRequest{Name: name, AddGrants: []*api.Grant{{Action: api.Action_ACTION_REVIEW, Pattern: "queue:*"}}})
	}
	config := bridge.Config{TTL: time.Minute, Connect: func(ctx context.Context) (*client.Client, error) {
		token, _ := s.tokens.Load(name)
		return client.Connect(ctx, s.Config(token.(string)))
	}}
	for _, change := range adjust {
		change(&config)
	}
	if config.Session == nil {
		config.Session = coding.New(coding.Origin{})
		config.Session.Open(s.machine)
	}
	s.latest[name] = start(s.t, config)
	return s.latest[name]
}

// restart ends an agent's bridge, and starts another.
func (s *swarm) restart(name string) *model {
	s.latest[name].quit()
	return s.join(name)
}

// elsewhere puts a bridge on another machine, so that only its lease shows whether it is live.
func elsewhere(c *bridge.Config) {
	c.Session = coding.New(coding.Origin{})
}

func (s *swarm) change(req *api.UpdateAgentRequest) {
	must(s.Operator.UpdateAgent(s.t.Context(), req))(s.t)
}

func (s *swarm) claims() []*api.Claim {
	return must(s.Operator.ListClaims(s.t.Context(), &api.ListClaimsRequest{}))(s.t).Claims
}

func (s *swarm) leases() []*api.Lease {
	return must(s.Operator.ListLeases(s.t.Context(), &api.ListLeasesRequest{}))(s.t).Leases
}

func (s *swarm) conflicts() []*api.Conflict {
	return must(s.Operator.ListConflicts(s.t.Context(), &api.ListConflictsRequest{}))(s.t).Conflicts
}

func ttl(d time.Duration) func(*bridge.Config) {
	return func(c *bridge.Config) { c.TTL = d }
}

// model is a host and its model.
type model struct {
	*mcp.ClientSession
	t    *testing.T
	quit func()
}

func start(t *testing.T, config bridge.Config) *model {
	ours, theirs := mcp.NewInMemoryTransports()
	served := make(chan error)
	go func() { served <- bridge.Serve(context.Background(), config, theirs) }()
	m := &model{t: t, ClientSession: must(mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(t.Context(), ours, nil))(t)}
	m.quit = sync.OnceFunc(func() {
		_ = m.Close()
		if err := <-served; err != nil {
			t.Errorf("the bridge ended with: %v", err)
		}
		config.Session.Close()
	})
	t.Cleanup(m.quit)
	return m
}

// call checks what holds of every reply: it is short, and a host may show either of its forms alone.
func (m *model) call(tool string, arguments args) (text string, refused bool) {
	m.t.Helper()
	res := must(m.CallTool(m.t.Context(), &mcp.CallToolParams{Name: tool, Arguments: arguments}))(m.t)
	text = res.Content[0].(*mcp.TextContent).Text
	var structured struct{ Text, Reason string }
	if err := json.Unmarshal(must(json.Marshal(res.StructuredContent))(m.t), &structured); err != nil || structured.Text != text || text == "" {
		m.t.Fatalf("%s gave the text %q, and the structured content %v", tool, text, res.StructuredContent)
	}
	if res.IsError != (structured.Reason != "") || !strings.Contains(text, structured.Reason) || len(text) > replyBytes {
		m.t.Fatalf("%s gave %d bytes, with the reason %q:\n%s", tool, len(text), structured.Reason, text)
	}
	return text, res.IsError
}

// ok makes a call that must succeed, with a reply that matches each pattern, or does not if the pattern begins with !.
func (m *model) ok(tool string, arguments args, patterns ...string) reply {
	m.t.Helper()
	return m.expect(false, tool, arguments, patterns)
}

func (m *model) refused(tool string, arguments args, patterns ...string) reply {
	m.t.Helper()
	return m.expect(true, tool, arguments, patterns)
}

func (m *model) expect(refusal bool, tool string, arguments args, patterns []string) reply {
	m.t.Helper()
	text, refused := m.call(tool, arguments)
	if refused != refusal {
		m.t.Fatalf("%s %.200v gave:\n%s", tool, arguments, text)
	}
	for _, pattern := range patterns {
		bare, banned := strings.CutPrefix(pattern, "!")
		if regexp.MustCompile("(?m)"+bare).MatchString(text) == banned {
			m.t.Fatalf("%s %.200v does not fit %s:\n%s", tool, arguments, pattern, text)
		}
	}
	return reply(text)
}

func (m *model) assign(subject string, more ...any) uint64 {
	m.t.Helper()
	arguments := args{"subject": subject, "body": "Do " + subject}
	for i := 0; i < len(more); i += 2 {
		arguments[more[i].(string)] = more[i+1]
	}
	return m.ok("assign", arguments, "Assigned task").after("Assigned task ")
}

type reply string

// after returns the number that follows some words, or 0.
func (r reply) after(words string) uint64 {
	found := regexp.MustCompile(regexp.QuoteMeta(words) + `(\d+)`).FindStringSubmatch(string(r))
	if found == nil {
		return 0
	}
	n, _ := strconv.ParseUint(found[1], 10, 64)
	return n
}

// quoted returns the text in a reply's marked lines.
func (r reply) quoted() (text string) {
	for line := range strings.Lines(string(r)) {
		if rest, ok := strings.CutPrefix(line, "> "); ok {
			text += rest
		}
	}
	return text
}

func f(format string, values ...any) string {
	return fmt.Sprintf(format, values...)
}

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}
