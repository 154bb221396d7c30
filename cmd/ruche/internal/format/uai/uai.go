// Package uai validates UAI-1 envelopes against the rules that have been published, which are not all of them.
// It extracts only the fields that sending needs. Nothing in a packet identifies the caller or grants authority.
package uai

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/ruchehq/ruche/cmd/ruche/internal/format/document"
	"github.com/ruchehq/ruche/internal/refuse"
)

const memoryProposal = "uai.agent.memory-proposal.v1"

// envelopeKeys are all required, except the last.
var envelopeKeys = []string{
	"uai_version", "profile", "message_id", "source", "target", "conversation", "delivery", "trust", "body", "provenance",
	"integrity", "extensions",
}

// bodyKeys holds the required keys of the body, for each profile whose rules are known.
var bodyKeys = map[string][]string{
	"uai.agent.handoff.v1": {
		"task_id", "target_agent_id", "context_summary", "handoff_reason", "exact_next_action",
		"delegated_authorization", "support_boundary",
	},
	memoryProposal: {
		"proposal_id", "source_type", "proposed_facts", "proposed_status",
		"task_execution_separation", "review_required", "support_boundary",
	},
	"uai.agent.blocker.v1": {
		"blocker_id", "blocker_type", "description", "human_review_required", "proposed_resolution", "support_boundary",
	},
}

// secretPattern matches private keys, passwords in URLs, and the tokens of some well-known services.
var secretPattern = regexp.MustCompile(`-----BEGIN [A-Z ]*PRIVATE KEY|://[^/\s:@]+:[^/\s@]+@|` +
	`\b(AKIA[0-9A-Z]{16}|gh[pousr]_\w{36}|github_pat_\w{22}|sk-[\w-]{32}|xox[abprs]-[\w-]{10}|eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.)`)

// Packet holds the fields of an envelope that sending needs.
type Packet struct {
	Profile        string    `json:"profile"`
	MessageID      string    `json:"messageId"`
	CorrelationID  string    `json:"correlationId"`
	IdempotencyKey string    `json:"idempotencyKey"`
	ExpireTime     time.Time `json:"expireTime,omitzero"`
	// ProposalID is set for a memory proposal.
	ProposalID string `json:"proposalId,omitempty"`
	// BodyChecked is false for a profile whose rules are not known.
	BodyChecked bool `json:"bodyChecked"`
}

type checker struct {
	root     *document.Node
	problems document.Problems
}

// Parse checks a packet. Its error is a [document.Problems].
func Parse(text string, now time.Time) (*Packet, error) {
	root, err := document.StrictJSON(text)
	if err != nil {
		return nil, err
	}
	c := &checker{root: root}
	c.checkEnvelope()
	if len(c.problems) > 0 {
		return nil, c.problems.Err()
	}
	p := &Packet{
		Profile: c.text("profile"), MessageID: c.text("message_id"), ExpireTime: c.expiry(now),
		CorrelationID: c.text("conversation", "correlation_id"), IdempotencyKey: c.text("delivery", "idempotency_key"),
	}
	if version := root.At("uai_version"); version.Value != "1.0" {
		c.problems.Add(version.Line, `uai_version must be the text "1.0"`)
	}
	c.require("delivery", "fallback_directive")
	c.checkCount("timeout_ms")
	c.checkCount("retry_count")
	c.checkBody(p)
	return p, c.problems.Err()
}

func (c *checker) checkEnvelope() {
	fields, ok := c.root.Value.(map[string]any)
	if !ok {
		c.problems.Add(c.root.Line, "a packet is one JSON object")
		return
	}
	for key := range fields {
		if !slices.Contains(envelopeKeys, key) {
			c.problems.Add(c.root.At(key).Line, "the envelope has no key %s; put what is yours under extensions", refuse.Quote(key))
		}
	}
	for _, key := range envelopeKeys[:len(envelopeKeys)-1] {
		if _, present := fields[key]; !present {
			c.problems.Add(c.root.Line, "%s is missing", key)
		}
	}
}

// find returns nil for what is absent or null.
func (c *checker) find(path ...string) any {
	value := c.root.Value
	for _, key := range path {
		fields, _ := value.(map[string]any)
		value = fields[key]
	}
	return value
}

func (c *checker) fail(path []string, format string, args ...any) {
	c.problems.Add(c.root.At(path...).Line, strings.Join(path, ".")+" "+format, args...)
}

func (c *checker) require(path ...string) any {
	value := c.find(path...)
	if value == nil {
		c.fail(path, "is missing")
	}
	return value
}

func (c *checker) text(path ...string) string {
	value := c.require(path...)
	text, _ := value.(string)
	if value != nil && strings.TrimSpace(text) == "" {
		c.fail(path, "must be text that is not blank")
	}
	return text
}

func (c *checker) checkCount(key string) {
	value := c.find("delivery", key)
	number, _ := value.(json.Number)
	if n, err := number.Float64(); value != nil && (err != nil || n < 0) {
		c.fail([]string{"delivery", key}, "must be a number, and not negative")
	}
}

func (c *checker) expiry(now time.Time) time.Time {
	path := []string{"delivery", "expires_at"}
	value := c.find(path...)
	text, _ := value.(string)
	at, err := time.Parse(time.RFC3339, text)
	switch {
	case value == nil:
	case err != nil || !strings.HasSuffix(text, "Z"):
		c.fail(path, "must be a time in UTC that ends in Z, such as 2026-01-31T12:00:00Z")
	case !at.After(now):
		c.fail(path, "is %s, so the packet has expired", text)
	}
	return at
}

func (c *checker) checkBody(p *Packet) {
	// A profile in another letter case must not slip past its rules.
	profile := strings.ToLower(strings.TrimSpace(p.Profile))
	p.BodyChecked = bodyKeys[profile] != nil
	body, _ := c.find("body").(map[string]any)
	for _, key := range bodyKeys[profile] {
		if _, present := body[key]; !present {
			c.fail([]string{"body", key}, "is missing")
		}
	}
	if profile != memoryProposal {
		return
	}
	p.ProposalID = c.text("body", "proposal_id")
	c.root.VisitStrings(func(text string, line int) {
		if secretPattern.MatchString(text) {
			c.problems.Add(line, "this looks like a secret, and a memory proposal holds none; remove it")
		}
	})
}
