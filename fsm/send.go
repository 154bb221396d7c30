package fsm

import (
	"strings"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
)

const defaultAttempts = 5

func sendDefaults(req *api.SendRequest) {
	if req.Work && req.MaxAttempts == 0 {
		req.MaxAttempts = defaultAttempts
	}
}

func (t *tx) send(req *api.SendRequest) (*api.SendResponse, *api.Error) {
	if err := firstOf(
		t.checkSize("the subject", req.Subject),
		t.checkSize("the content type", req.ContentType),
		t.checkBody("the body", req.Body),
	); err != nil {
		return nil, err
	}
	if !req.Work && req.MaxAttempts != 0 {
		return nil, refuse.Invalid("maxAttempts applies only to work; set work, or leave it out")
	}
	to, recipients, err := t.expand(req.To)
	if err != nil {
		return nil, err
	}
	t.addsData = true
	count := uint32(len(recipients))
	message := &store.Message{
		Id: t.nextRevision(), Swarm: t.swarm, Sender: t.actor, SenderInstance: t.lease.GetInstance(), To: to,
		Subject: req.Subject, Body: req.Body, ContentType: req.ContentType, Work: req.Work, MaxAttempts: req.MaxAttempts,
		Deliveries: count, Unfinished: count, CreatedMs: t.root.WallMs,
	}
	t.emit(&api.Event{Type: api.EventType_EVENT_TYPE_MESSAGE_SENT, Sender: t.actor, MessageId: message.Id})
	t.messages.put(message)

	response := &api.SendResponse{MessageId: message.Id}
	for _, recipient := range recipients {
		// Each offer is one event, so the deliveries' ids follow the message's.
		d := &store.Delivery{Id: t.nextRevision(), MessageId: message.Id, Swarm: t.swarm, Recipient: recipient, Work: req.Work}
		t.offer(d, "")
		response.Deliveries = append(response.Deliveries, t.showDelivery(d))
	}
	return response, nil
}

// expand returns the distinct addresses, and the distinct recipients behind them, in the order given.
func (t *tx) expand(addresses []string) (to, recipients []string, err *api.Error) {
	if len(addresses) == 0 {
		return nil, nil, refuse.Invalid("the message has no recipient; put an agent or group:NAME in `to`")
	}
	seenAddress, seenRecipient := map[string]bool{}, map[string]bool{}
	for _, text := range addresses {
		address := strings.TrimPrefix(fold(text), typeAgent)
		if seenAddress[address] {
			continue
		}
		seenAddress[address] = true
		found, err := t.resolve(address)
		if err != nil {
			return nil, nil, err
		}
		to = append(to, address)
		for _, recipient := range found {
			if !seenRecipient[recipient] {
				seenRecipient[recipient] = true
				recipients = append(recipients, recipient)
				t.deliveryCount++
			}
		}
		if limit := t.root.Limits.Recipients; uint64(t.deliveryCount) > limit {
			return nil, nil, refuse.With(api.ReasonTooLarge, "the request makes more than %d deliveries; split it", limit)
		}
	}
	return to, recipients, nil
}

func (t *tx) resolve(address string) ([]string, *api.Error) {
	if group, ok := strings.CutPrefix(address, typeGroup); ok {
		return t.resolveGroup(group)
	}
	agent := t.agentByName[name{t.swarm, address}]
	if agent == nil {
		err := refuse.With(api.ReasonUnknownRecipient, "there is no agent %s, so nothing was sent", refuse.Quote(address))
		return nil, suggest(err, append(nearNames(address, t.agentNames), t.nearGroups(address)...), "list the agents")
	}
	if agent.Revoked {
		return nil, refuse.With(api.ReasonUnknownRecipient,
			"agent %s has been revoked, so nothing was sent; leave it out", agent.Name)
	}
	return []string{agent.Name}, t.require(actionSend, typeAgent, agent.Name)
}

func (t *tx) resolveGroup(group string) ([]string, *api.Error) {
	var (
		members []string
		exists  bool
	)
	t.eachMember(group, "", func(agent *store.Agent) bool {
		if exists = true; agent.Name != t.actor {
			members = append(members, agent.Name)
		}
		return uint64(len(members)) <= t.root.Limits.Recipients
	})
	if !exists {
		err := refuse.With(api.ReasonUnknownRecipient, "group %s has no members, so nothing was sent", refuse.Quote(group))
		return nil, suggest(err, t.nearGroups(group), "ask an operator to add agents to it")
	}
	if len(members) == 0 {
		return nil, refuse.With(api.ReasonUnknownRecipient,
			"group %s has no member but the sender, so nothing was sent; ask an operator to add agents to it", group)
	}
	return members, t.require(actionSend, typeGroup, group)
}

func (t *tx) nearGroups(text string) []string {
	near := nearNames(text, t.groupNames)
	for i, group := range near {
		near[i] = typeGroup + group
	}
	return near
}
