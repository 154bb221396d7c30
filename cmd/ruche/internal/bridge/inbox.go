package bridge

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
)

const (
	blocked      = api.DeliveryState_DELIVERY_STATE_BLOCKED
	pending      = api.DeliveryState_DELIVERY_STATE_PENDING
	acknowledged = api.DeliveryState_DELIVERY_STATE_ACKNOWLEDGED
	accepted     = api.DeliveryState_DELIVERY_STATE_ACCEPTED
	completed    = api.DeliveryState_DELIVERY_STATE_COMPLETED
	suspended    = api.DeliveryState_DELIVERY_STATE_SUSPENDED
	dead         = api.DeliveryState_DELIVERY_STATE_DEAD
)

// inbox is what waits for the agent by name, oldest first.
type inbox struct {
	messages, tasks []*api.Delivery
	// more is set if there is more than was looked at.
	more bool
}

func (t *toolCall) inbox() (inbox, error) {
	res, err := doList(t, t.c.ListDeliveries, &api.ListDeliveriesRequest{Limit: pageSize})
	return inboxOf(res), err
}

func inboxOf(res *api.ListDeliveriesResponse) inbox {
	in := inbox{more: res.GetNextPageToken() != ""}
	for _, d := range res.GetDeliveries() {
		if isReady(d) && d.Work {
			in.tasks = append(in.tasks, d)
		} else if isReady(d) {
			in.messages = append(in.messages, d)
		}
	}
	return in
}

func isReady(d *api.Delivery) bool {
	return d.State > blocked && d.State < accepted && d.AvailableIn == nil
}

// summary holds only counts and authenticated names, never an agent's text: a model trusts a hook's output as its host's own.
func (in inbox) summary() string {
	var sentences []string
	note := func(deliveries []*api.Delivery, what, next string) {
		var senders []string
		for _, d := range deliveries {
			if !slices.Contains(senders, d.Sender) {
				senders = append(senders, d.Sender)
			}
		}
		if count := fmt.Sprint(len(deliveries)); len(deliveries) > 0 {
			if in.more {
				count += " or more"
			}
			sentences = append(sentences, fmt.Sprintf("%s: %s, from %s; call %s.", what, count, joinShort(senders), next))
		}
	}
	note(in.messages, "Unread messages", "read")
	note(in.tasks, "Tasks given to you", "take")
	return strings.Join(sentences, " ")
}

// InboxSummary returns a line about what waits for an agent, or "" if nothing does, and an id for each
// item in it. It changes nothing and needs no lease, so a hook can call it.
func InboxSummary(ctx context.Context, c *client.Client) (line string, things []string, err error) {
	res, err := c.ListDeliveries(ctx, &api.ListDeliveriesRequest{Limit: pageSize})
	if err != nil {
		return "", nil, err
	}
	in := inboxOf(res)
	for _, d := range slices.Concat(in.messages, in.tasks) {
		things = append(things, fmt.Sprint("sequence-", d.Sequence))
	}
	for _, l := range res.Header.Lost {
		line, things = "You have lost a task or a claim; call status before you edit more. ", append(things, fmt.Sprint("fence-", l.Fence))
	}
	return strings.TrimSpace(line + in.summary()), things, nil
}
