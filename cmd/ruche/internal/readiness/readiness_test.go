package readiness

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/store"
	"github.com/ruchehq/ruche/tests/testcluster"
)

var forgetsKeys = editing(func(m *api.SendRequest) { m.Meta.IdempotencyKey = "" })

// breaches holds, for each rule, servers that break it, and a part of what the check then says.
var breaches = []struct {
	rule int
	name string
	breach
	says string
}{
	{1, "a restart loses the inbox", editing(func(m *api.FetchResponse) { m.Deliveries = nil }), "the second instance got message"},
	{1, "the old instance lives on", breach{allows: api.ReasonLeaseExpired}, "renewing the first lease succeeded"},
	{2, "a recipient is left out", editing(func(m *api.SendRequest) { m.To = m.To[1:] }), "one delivery each"},
	{2, "a send half applies", editing(func(m *api.SendRequest) { m.To = m.To[:1] }), "one unknown recipient succeeded"},
	{3, "reading acknowledges", editing(func(m *api.MarkRequest) { m.State = stateAcknowledged }), "was read"},
	{3, "work finishes twice", breach{allows: api.ReasonAlreadyFinished}, "different Finish succeeded"},
	{4, "fetching moves the cursor", editing(func(m *api.FetchResponse) { m.Cursor++ }), "left the cursor at 0"},
	{4, "anyone acknowledges", breach{allows: api.ReasonNotRecipient}, "for another agent succeeded"},
	{5, "a retry runs again", forgetsKeys, "replayed message"},
	{5, "a key takes any content", breach{allows: api.ReasonKeyReused}, "other content succeeded"},
	{6, "no coordinator is named", editing(func(m *api.GetCallerResponse) { m.Header.Coordinator = "" }), "a reply named cluster"},
	{6, "the cluster id is ignored", editing(func(m *api.PutRequest) { m.Meta.ClusterId = "" }), "another cluster succeeded"},
	{7, "the epoch is ignored", editing(func(m *api.PutRequest) { m.Meta.Epoch = 0 }), "the epoch before succeeded"},
	{7, "the lease is ignored", editing(func(m *api.PutRequest) { m.Meta.LeaseId = 0 }), "under that lease succeeded"},
	{7, "a late result counts", breach{allows: api.ReasonStaleFence}, "late result succeeded"},
	{8, "the parent is optional", editing(func(m *api.PutRequest) { m.Parent = new(m.GetParent()) }), "no parent succeeded"},
	{8, "the last writer wins", breach{allows: api.ReasonConflict}, "on that parent succeeded"},
	{9, "the loser is dropped", editing(func(m *api.ListConflictsResponse) { m.Conflicts = nil }), "kept its author"},
	{9, "its value is dropped", editing(func(m *api.ListConflictsResponse) { m.Conflicts[0].Proposed = "" }), "kept its author"},
	{10, "the schema has no identity", editing(func(m *api.DescribeResponse) { m.SchemaDigest = "" }), "discovery gave contract"},
	{10, "a listed operation is missing", editing(func(m *api.DescribeResponse) { m.Operations[1].Path += "Gone" }), "the listed operation"},
	{10, "no token is needed", breach{allows: api.ReasonUnauthenticated}, "no token succeeded"},
	{11, "everyone has every grant", editing(func(m *api.AddAgentRequest) { m.NoDefaultGrants = false }), "no grant succeeded"},
	{11, "asking is enough", editing(func(m *api.RequestAuthorityResponse) { m.Request.State++ }), "was pending"},
	{
		12, "a record grants", editing(func(m *api.ApplyWorkloadRequest) {
			m.Consent = &api.Consent{ApproveAuthority: true}
		}), "a record allowed succeeded",
	},
	{12, "a record holds leases", editing(func(m *api.GetWorkloadResponse) { m.Record += "lease" }), "record was unchanged"},
}

func targetOf(c *testcluster.Cluster, url string) Target {
	return Target{Operator: c.Operator, URL: url, Token: c.OperatorToken}
}

func TestEachRuleFailsOnAServerThatBreaksIt(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 1})
	broken := map[int]bool{}
	for _, test := range breaches {
		broken[test.rule] = true
		t.Run(fmt.Sprintf("R%d %s", test.rule, test.name), func(t *testing.T) {
			created, err := c.Operator.CreateSwarm(t.Context(), &api.CreateSwarmRequest{Ttl: durationpb.New(scratchTTL)})
			if err != nil {
				t.Fatal(err)
			}
			s := &checker{Target: targetOf(c, test.serve(t, c.Nodes[0].URL)), http: http.DefaultClient, swarm: created.Swarm.Name}
			rule := s.check(t.Context(), test.rule-1)
			last := rule.Evidence[len(rule.Evidence)-1]
			if rule.Passed || !strings.HasPrefix(last, "FAILED") || !strings.Contains(last, test.says) {
				t.Errorf("got %+v, want a failure that says %q", rule, test.says)
			}
		})
	}
	if len(broken) != len(rules) {
		t.Errorf("only %d rules have a breach", len(broken))
	}
}

func checkOnlyDefaultSwarm(t *testing.T, c *testcluster.Cluster) {
	t.Helper()
	if listed, err := c.Operator.ListSwarms(t.Context(), &api.ListSwarmsRequest{}); err != nil || len(listed.Swarms) != 1 {
		t.Errorf("the swarms are %v (%v), want only the default", listed, err)
	}
}

func TestOneBreachFailsTheReportAndNoOtherRule(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 1})
	report, err := Run(t.Context(), targetOf(c, forgetsKeys.serve(t, c.Nodes[0].URL)), func(Rule) {})
	if err != nil || report.Passed || len(report.Rules) != 12 {
		t.Fatalf("got %+v, %v", report, err)
	}
	for _, rule := range report.Rules {
		if rule.Passed == (rule.ID == "R5") {
			t.Errorf("got %+v", rule)
		}
	}
	checkOnlyDefaultSwarm(t, c)
}

func TestAFollowerThatTakesAStaleEpochFails(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 1})
	target := targetOf(c, c.Nodes[0].URL)
	target.Nodes = []string{breach{allows: api.ReasonStaleEpoch}.serve(t, c.Nodes[0].URL)}
	if report, err := Run(t.Context(), target, func(Rule) {}); err != nil || report.Rules[6].Passed {
		t.Errorf("got %+v, %v", report, err)
	}
}

func TestItPassesOverTLSWhileTheLeaderChanges(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 3, TLS: true})
	leader := c.Leader()
	target := targetOf(c, c.Others(leader)[0].URL)
	target.CA, target.Nodes = c.CA.PEM(), []string{leader.URL, c.Others(leader)[1].URL}
	report, err := Run(t.Context(), target, func(rule Rule) {
		if rule.ID == "R5" {
			_ = leader.Stop()
		}
	})
	if err != nil || !report.Passed {
		t.Errorf("got %+v, %v", report, err)
	}
	checkOnlyDefaultSwarm(t, c)
}

func TestAnInterruptedCheckRemovesItsSwarm(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 1})
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	if _, err := Run(ctx, targetOf(c, c.Nodes[0].URL), func(Rule) { interrupt() }); err == nil {
		t.Error("a check of one rule gave a report")
	}
	checkOnlyDefaultSwarm(t, c)
}

func TestWarnings(t *testing.T) {
	for _, test := range []struct {
		voters int
		backup time.Duration
		want   string
	}{
		{3, time.Hour, ""}, {1, time.Hour, "one voter"}, {4, time.Hour, "even count"}, {5, 0, "no backup"}, {3, 48 * time.Hour, "last backup"},
	} {
		report, status := newReport(), &api.GetStatusResponse{Level: store.Level}
		status.Nodes = append(slices.Repeat([]*api.Node{{Voter: true, Healthy: true}}, test.voters), &api.Node{Healthy: true})
		if test.backup != 0 {
			status.BackupTime = timestamppb.New(report.Time.Add(-test.backup))
		}
		report.warnOf(status)
		if len(report.Warnings) != min(len(test.want), 1) || !strings.Contains(strings.Join(report.Warnings, ""), test.want) {
			t.Errorf("%+v: the warnings are %q", test, report.Warnings)
		}
	}
}
