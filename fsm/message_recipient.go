package fsm

import (
	"cmp"
	"strings"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
	"github.com/ruchehq/ruche/internal/wire"
)

func addressOf(text string) string {
	return strings.TrimPrefix(wire.Fold(text), typeAgent)
}

// resolveRecipients returns the distinct addresses, and the distinct recipients behind them, in the order given.
func (t *tx) resolveRecipients(addresses []string) (to, recipients []string, err *api.Error) {
	if len(addresses) == 0 {
		return nil, nil, refuse.Invalid("the message has no recipient; put an agent, group:NAME or queue:NAME in `to`")
	}
	seenAddress, seenRecipient := map[string]bool{}, map[string]bool{}
	for _, text := range addresses {
		address := addressOf(text)
		if seenAddress[address] {
			continue
		}
		seenAddress[address] = true
		found, err := t.resolveAddress(address)
		if err != nil {
			return nil, nil, err
		}
		to = append(to, address)
		before := len(recipients)
		for _, recipient := range found {
			if !seenRecipient[recipient] {
				seenRecipient[recipient] = true
				recipients = append(recipients, recipient)
			}
		}
		if err := t.countDeliveries(len(recipients) - before); err != nil {
			return nil, nil, err
		}
	}
	return to, recipients, nil
}

func (t *tx) resolveAddress(address string) ([]string, *api.Error) {
	if group, ok := strings.CutPrefix(address, typeGroup); ok {
		return t.resolveGroup(group)
	}
	if strings.HasPrefix(address, typeQueue) {
		queue, err := t.checkQueue(address)
		return []string{typeQueue + queue}, cmp.Or(err, t.require(actionSend, typeQueue, queue))
	}
	agent := t.agentNamed(address)
	if agent == nil {
		err := refuse.With(api.ReasonUnknownRecipient, "there is no agent %s, so nothing was sent", refuse.Quote(address))
		return nil, suggest(err, append(t.nearNames(address, t.agentNames), t.nearGroups(address)...), "list the agents")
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
		exists = true
		if agent.Name != t.actor {
			members = append(members, agent.Name)
		}
		return uint64(len(members)) <= t.limits().Recipients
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
	near := t.nearNames(text, t.groupNames)
	for i, group := range near {
		near[i] = typeGroup + group
	}
	return near
}
