// Package view words the API objects that more than one package of verbs prints. It calls no cluster.
package view

import (
	"fmt"
	"strings"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/stdio"
	"github.com/ruchehq/ruche/cmd/ruche/internal/format/duration"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
	"github.com/ruchehq/ruche/internal/grant"
)

// Replayed returns the words to add to a result that an earlier run brought about.
func Replayed(header *api.Header) string {
	if header.GetReplayed() {
		return " (replayed: this key had already done it)"
	}
	return ""
}

func Sent(res *api.SendResponse) string {
	const most = 10
	if res.Existing {
		return fmt.Sprintf("The job already has this step, as message %d", res.MessageId)
	}
	proposed := ""
	if res.ConflictId != 0 {
		proposed = fmt.Sprintf("; it waits for review as conflict %d", res.ConflictId)
	}
	if len(res.Deliveries) > most {
		return fmt.Sprintf("Sent message %d to %d recipients%s", res.MessageId, len(res.Deliveries), proposed)
	}
	recipients := make([]string, len(res.Deliveries))
	for i, d := range res.Deliveries {
		recipients[i] = fmt.Sprintf("%s (delivery %d)", d.Recipient, d.Id)
	}
	return fmt.Sprintf("Sent message %d to %s%s", res.MessageId, output.Commas(recipients), proposed)
}

func Finished(res *api.FinishResponse) string {
	return fmt.Sprintf("Delivery %d is %s", res.Delivery.GetId(), StateOf(res.Delivery))
}

func Written(entry *api.Entry) string {
	return fmt.Sprintf("Wrote %s at revision %d", entry.GetKey(), entry.GetRevision())
}

func Deleted(entry *api.Entry) string {
	if entry.GetRevision() == 0 {
		return entry.GetKey() + " does not exist"
	}
	return fmt.Sprintf("Deleted %s at revision %d", entry.GetKey(), entry.GetRevision())
}

func Claimed(res *api.ClaimResponse) string {
	return fmt.Sprintf("Claimed %s under fence %d", ResourceList(res.Resources), res.Fence)
}

func ResourceList(resources []*api.Resource) string {
	words := make([]string, len(resources))
	for i, r := range resources {
		words[i] = r.Resource
		if r.Shared {
			words[i] += " (shared)"
		}
	}
	return output.Commas(words)
}

func GrantList(grants []*api.Grant) string {
	texts := make([]string, len(grants))
	for i, g := range grants {
		texts[i] = grant.Text(g.Action, g.Pattern)
	}
	return output.Commas(texts)
}

// StateOf adds what a state leaves open: who has a queue's work, and when pending work can be had.
func StateOf(d *api.Delivery) string {
	switch state := output.Enum(d.State); {
	case d.AvailableIn.AsDuration() > 0:
		return state + " for " + duration.Rough(d.AvailableIn.AsDuration())
	case d.Holder != "" && d.Holder != d.Recipient && d.State == api.DeliveryState_DELIVERY_STATE_ACCEPTED:
		return state + " by " + d.Holder
	default:
		return state
	}
}

func StateNamed(word string) api.DeliveryState {
	return api.DeliveryState(api.DeliveryState_value["DELIVERY_STATE_"+strings.ToUpper(word)])
}

func Kind(work bool) string {
	if work {
		return "work"
	}
	return "message"
}

func AgentInstance(agent, instance string) string {
	if instance == "" {
		return agent
	}
	return agent + " (" + instance + ")"
}

func ShowLabelled(out *output.Printer, label, text string) {
	if text != "" {
		out.Line("  %s:", label)
		out.Text(text)
	}
}

func ShowEntry(std *stdio.Streams, e *api.Entry) {
	if !output.IsTerminal(std.Stdout) {
		std.Out.Raw(e.GetValue())
		return
	}
	std.Out.Line("%s is at revision %d, written by %s at %s:", e.GetKey(), e.GetRevision(), e.GetAuthor(), output.Time(e.GetUpdateTime()))
	std.Out.Text(e.GetValue())
}

// TokensHeld is followed by the command that admits them.
const TokensHeld = "The backup's agent and enrolment tokens are held. Revoke or rotate any that ended after it was taken, then run: "

func SayTokensHeld(s *session.Session) {
	s.Out.BlankLine()
	s.Out.Line("%s", TokensHeld+s.SuggestToOperator("admin", "admit-tokens"))
}
