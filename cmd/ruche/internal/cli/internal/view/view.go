// Package view words the API objects that more than one package of verbs prints. It calls no cluster.
package view

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/stdio"
	"github.com/ruchehq/ruche/cmd/ruche/internal/format/duration"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
	"github.com/ruchehq/ruche/internal/grant"
)

// List words each item, and joins them with commas.
func List[T any](items []T, word func(T) string) string {
	words := make([]string, len(items))
	for i, item := range items {
		words[i] = word(item)
	}
	return output.Commas(words)
}

// Replayed returns a suffix for a result that was replayed from an idempotency key, or "".
func Replayed(header *api.Header) string {
	if header.GetReplayed() {
		return " (replayed: this key had already done it)"
	}
	return ""
}

// Sent describes the result of a send.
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
	recipients := List(res.Deliveries, func(d *api.Delivery) string { return fmt.Sprintf("%s (delivery %d)", d.Recipient, d.Id) })
	return fmt.Sprintf("Sent message %d to %s%s", res.MessageId, recipients, proposed)
}

// Finished describes the result of a finish.
func Finished(res *api.FinishResponse) string {
	return fmt.Sprintf("Delivery %d is %s", res.Delivery.GetId(), StateOf(res.Delivery))
}

// Written describes the result of a put.
func Written(entry *api.Entry) string {
	return fmt.Sprintf("Wrote %s at revision %d", entry.GetKey(), entry.GetRevision())
}

// Deleted describes the result of a delete.
func Deleted(entry *api.Entry) string {
	if entry.GetRevision() == 0 {
		return entry.GetKey() + " does not exist"
	}
	return fmt.Sprintf("Deleted %s at revision %d", entry.GetKey(), entry.GetRevision())
}

// Claimed describes the result of a claim.
func Claimed(res *api.ClaimResponse) string {
	return fmt.Sprintf("Claimed %s under fence %d", ResourceList(res.Resources), res.Fence)
}

// ResourceList lists resources, and marks the shared ones.
func ResourceList(resources []*api.Resource) string {
	return List(resources, func(r *api.Resource) string {
		if r.Shared {
			return r.Resource + " (shared)"
		}
		return r.Resource
	})
}

// GrantList lists grants as --grant takes them.
func GrantList(grants []*api.Grant) string {
	return List(grants, func(g *api.Grant) string { return grant.Text(g.Action, g.Pattern) })
}

// StateOf returns a delivery's state, with the holder of a queue's work or the time until delayed work is ready.
func StateOf(d *api.Delivery) string {
	left := duration.Rough(max(d.AvailableIn.AsDuration(), time.Second))
	switch state := output.Enum(d.State); {
	case d.AvailableIn.AsDuration() > 0 && d.State == api.DeliveryState_DELIVERY_STATE_SUSPENDED:
		return state + " for up to " + left
	case d.AvailableIn.AsDuration() > 0:
		return state + " for " + left
	case d.Holder != "" && d.Holder != d.Recipient && d.State == api.DeliveryState_DELIVERY_STATE_ACCEPTED:
		return state + " by " + d.Holder
	default:
		return state
	}
}

// Amounts lists usage in the order of its names.
func Amounts(amounts map[string]uint64) string {
	return List(slices.Sorted(maps.Keys(amounts)), func(name string) string { return fmt.Sprint(name, " ", amounts[name]) })
}

// StateNamed returns the state that a word names, or the unspecified one.
func StateNamed(word string) api.DeliveryState {
	return api.DeliveryState(api.DeliveryState_value["DELIVERY_STATE_"+strings.ToUpper(word)])
}

// Kind returns "work" or "message".
func Kind(work bool) string {
	if work {
		return "work"
	}
	return "message"
}

// AgentInstance names an agent and, if known, its instance.
func AgentInstance(agent, instance string) string {
	if instance == "" {
		return agent
	}
	return agent + " (" + instance + ")"
}

// ShowLabelled prints text under a label, unless it is empty.
func ShowLabelled(out *output.Printer, label, text string) {
	if text != "" {
		out.Line("  %s:", label)
		out.Text(text)
	}
}

// ShowEntry gives a pipe exactly the value, and a terminal its revision and author too.
func ShowEntry(std *stdio.Streams, e *api.Entry) {
	if !output.IsTerminal(std.Stdout) {
		std.Out.Raw(e.GetValue())
		return
	}
	std.Out.Line("%s is at revision %d, written by %s at %s:", e.GetKey(), e.GetRevision(), e.GetAuthor(), output.Time(e.GetUpdateTime()))
	std.Out.Text(e.GetValue())
}

// TokensHeld is the start of a notice, which the admit-tokens command completes.
const TokensHeld = "The backup's agent and enrolment tokens are held. Revoke or rotate any that ended after it was taken, then run: "

// ShowTokensHeld says how to admit the tokens of a restored backup.
func ShowTokensHeld(s *session.Session) {
	s.Out.BlankLine()
	s.Out.Line("%s", TokensHeld+s.SuggestToOperator("admin", "admit-tokens"))
}

// derivedStep matches the step of a task that was given no name, which is a hash of its content.
var derivedStep = regexp.MustCompile(`^(call|task)-[0-9a-f]{16}\b`)

// NameOf returns a task's step, or its subject if that says more.
func NameOf(d *api.Delivery) string {
	if derivedStep.MatchString(d.Step) {
		return cmp.Or(d.Subject, d.Step)
	}
	return cmp.Or(d.Step, d.Subject)
}

// Limits words what a throttle allows.
func Limits(t *api.Throttle) string {
	var limits []string
	if t.Concurrency > 0 {
		limits = append(limits, fmt.Sprintf("%d at once", t.Concurrency))
	}
	if t.Rate > 0 {
		limits = append(limits, fmt.Sprintf("%d per %s", t.Rate, duration.Exact(t.Per.AsDuration())))
	}
	if t.PerKey {
		limits = append(limits, "for each key")
	}
	return cmp.Or(output.Commas(limits), "no limits")
}

// ShowAttachments prints a line for each attachment, with the command that saves it.
func ShowAttachments(out *output.Printer, files []*api.Attachment) {
	for _, file := range files {
		out.Line("  Attachment: %s (%s; ruche download %d)", file.Name, output.Size(file.Size), file.MessageId)
	}
}

// Brief cuts a body or a result down to fit a table's cell, and counts its attachments.
func Brief(text string, files []*api.Attachment) string {
	if len(files) == 0 {
		return output.Brief(text)
	}
	return strings.TrimSpace(output.Brief(text) + " [" + output.Plural(len(files), "attachment", "attachments") + "]")
}
