package uai

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

const proposal = `{"uai_version": "1.0", "profile": "uai.agent.memory-proposal.v1", "message_id": "m",
"source": {}, "target": {}, "trust": {}, "provenance": {}, "integrity": {}, "conversation": {"correlation_id": "c"},
"delivery": {"idempotency_key": "k", "fallback_directive": "stop", "timeout_ms": 5, "expires_at": "2030-01-01T00:00:01Z"},
"body": {"proposal_id": "p", "source_type": "", "proposed_facts": ["fact"], "proposed_status": "",
"task_execution_separation": true, "review_required": true, "support_boundary": ""}}`

var now = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func TestItReadsWhatSendingNeeds(t *testing.T) {
	want := Packet{memoryProposal, "m", "c", "k", now.Add(time.Second), "p", true}
	if got, err := Parse(proposal, now); err != nil || *got != want {
		t.Errorf("got %+v, %v", got, err)
	}
	got, err := Parse(strings.Replace(proposal, "memory-proposal", "ack", 1), now)
	if err != nil || got.BodyChecked || got.ProposalID != "" {
		t.Errorf("with a profile whose body is unknown, got %+v, %v", got, err)
	}
}

func TestProblemsNameTheirLineAndCause(t *testing.T) {
	for _, test := range [][3]string{
		{proposal, "[]", "one JSON object"},
		{`"m",`, `"m", // Mine`, "line 1: malformed JSON"},
		{`"1.0"`, "1.0", `line 1: uai_version must be the text "1.0"`},
		{`"trust": {}, `, "", "trust is missing"},
		{`"trust": {}`, `"trust": {}, "sender": "x"`, `line 2: the envelope has no key "sender"`},
		{`"trust": {}`, `"trust": {}, "profile": "x"`, `line 2: "profile" is already set`},
		{`"c"`, `" "`, "line 2: conversation.correlation_id must be text"},
		{`"idempotency_key": "k", `, "", "line 3: delivery.idempotency_key is missing"},
		{`"stop"`, "null", "line 3: delivery.fallback_directive is missing"},
		{": 5", ": -5", "line 3: delivery.timeout_ms must be a number"},
		{"01Z", "01+00:00", "line 3: delivery.expires_at must be a time in UTC"},
		{"01Z", "00Z", "the packet has expired"},
		{`"review_required": true, `, "", "body.review_required is missing"},
		{"agent.memory-proposal", "Agent.Handoff", "body.context_summary is missing"},
		{`"fact"`, `"postgres://ann:hunter2@db"`, "line 4: this looks like a secret"},
		{`"fact"`, `"ruche_` + strings.Repeat("a", 26) + `"`, "line 4: this looks like a Ruche token"},
	} {
		if _, err := Parse(strings.Replace(proposal, test[0], test[1], 1), now); !strings.Contains(fmt.Sprint(err), test[2]) {
			t.Errorf("with %s for %.40s, got %v, want %q", test[1], test[0], err, test[2])
		}
	}
}
