package fsm

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/fsm/internal/table"
	"github.com/ruchehq/ruche/internal/store"
)

// maxShownDeliveries is the most deliveries that a message may have for a search to give them all.
const maxShownDeliveries = 16

func (m *machine) indexForSearch() {
	m.messages.OnChange(table.TieredHook(m.sent, m.messages, func(msg *store.Message) table.Position[name] {
		return table.At(name{swarm: msg.Swarm}, lastDelivery(msg), msg.Id)
	}))
	m.inJobNamed = tieredBy(m, m.messages, spaceInJobNamed, name.joined, func(msg *store.Message) table.Position[name] {
		return byID(name{msg.Swarm, msg.Job}, msg.Id).When(msg.Job != "")
	})
	m.correlated = tieredBy(m, m.messages, spaceCorrelated, name.joined, func(msg *store.Message) table.Position[name] {
		return byID(name{msg.Swarm, msg.CorrelationId}, msg.Id).When(msg.CorrelationId != "")
	})
	m.heldWorkOf = newTiered(m, spaceHeldBy, name.joined)
	m.deliveries.OnChange(table.TieredMultiHook(m.heldWorkOf, m.deliveries, func(d *store.Delivery) []table.Position[name] {
		// Only a queue's work can have a holder that is not its recipient.
		if d.Holder == "" || d.Holder == d.Recipient {
			return nil
		}
		holders := []table.Position[name]{byID(holderOf(d), d.Id)}
		for _, attempt := range d.History {
			if p := byID(name{d.Swarm, attempt.Agent}, d.Id); !slices.Contains(holders, p) {
				holders = append(holders, p)
			}
		}
		return holders
	}))
}

type messageSearch struct {
	*search
	req    *api.SearchMessagesRequest
	agents []string
	// recipient is the queue that is searched, or "".
	recipient string
}

// source returns the id of the last message or delivery of some list, up to an id. It returns 0 if there is none.
type source func(top uint64) uint64

func sourceOf[O comparable](index *table.Index[O], owner O) source {
	return func(top uint64) uint64 { return index.AtOrBefore(owner, top).ID }
}

func (t *tx) newMessageSearch(req *api.SearchMessagesRequest) (*messageSearch, *api.Error) {
	base, badFilter := t.newSearch(req)
	agent, badAgent := t.findActor(req.Agent)
	other, badOther := t.findActor(req.OtherAgent)
	s := &messageSearch{search: base, req: req, agents: slices.DeleteFunc([]string{agent, other}, func(a string) bool { return a == "" })}
	var badQueue *api.Error
	if req.Queue != "" {
		s.recipient, badQueue = t.checkQueue(req.Queue)
		s.recipient = typeQueue + s.recipient
	}
	return s, cmp.Or(badFilter, badAgent, badOther, badQueue)
}

// sources returns lists that together hold every match.
func (s *messageSearch) sources() []source {
	state, owner := s.req.State, name{s.swarm, s.recipient}
	isRare := state < stateSuspended && s.inState[state] != nil && state != stateAccepted
	isLive := state != 0 && (state < stateAcknowledged || state == stateAccepted || state == stateSuspended)
	switch {
	case s.req.CorrelationId != "":
		return []source{sourceOf(s.correlated, name{s.swarm, s.req.CorrelationId})}
	case s.req.Job != "":
		return []source{sourceOf(s.inJobNamed, name{s.swarm, s.req.Job})}
	case isRare:
		return []source{sourceOf(s.inState[state], owner)}
	case isLive && s.recipient != "":
		return []source{sourceOf(s.unfinished, owner)}
	case isLive && len(s.agents) == 0:
		return []source{sourceOf(s.unfinishedIn, s.swarm)}
	case len(s.agents) > 0:
		agent := name{s.swarm, s.agents[0]}
		return []source{sourceOf(s.sent, agent), sourceOf(s.all, agent), sourceOf(s.heldWorkOf, agent)}
	case s.recipient != "":
		return []source{sourceOf(s.all, owner)}
	}
	return []source{sourceOf(s.sent, name{swarm: s.swarm})}
}

func (t *tx) searchMessages(req *api.SearchMessagesRequest) (*api.SearchMessagesResponse, *api.Error) {
	s, err := t.newMessageSearch(req)
	if err != nil {
		return nil, err
	}
	s.skipToUntil(func(top uint64) (uint64, int64) {
		id := t.sent.AtOrBefore(name{swarm: t.swarm}, top).ID
		return id, t.messages.Peek(id).GetCreatedMs()
	})
	response, sources := &api.SearchMessagesResponse{}, s.sources()
	for more := true; more; {
		used := t.meter.Used
		message := s.nextCandidate(sources)
		if message == nil {
			break
		}
		if s.skipIfEarly(message.Id, message.CreatedMs) {
			continue
		}
		from := min(s.top, lastDelivery(message))
		s.top = message.Id - 1
		// Reviewing the sender is the usual case for a caller that sees much, and needs nothing from the disk.
		if !t.isOrReviews(message.Sender) && !t.seesMessage(message) {
			more = s.skipHidden(from, used)
			continue
		}
		shown, stoppedAt := s.match(message, from)
		if stoppedAt != 0 {
			s.page.next = formatID(stoppedAt)
			break
		}
		more = addToPage(s.page, &response.Messages, formatID(from), shown)
	}
	response.NextPageToken = s.page.next
	return response, nil
}

// nextCandidate returns the last message up to top that is in any of the sources, or nil.
func (s *messageSearch) nextCandidate(sources []source) *store.Message {
	s.meter.Charge(searchCost)
	// A page that ended among a message's deliveries goes on with that message.
	if d := s.deliveries.Peek(s.top); s.req.PageToken == formatID(s.top) && d.GetSwarm() == s.swarm {
		return s.messages.Get(d.MessageId)
	}
	var id uint64
	for _, last := range sources {
		id = max(id, last(s.top))
	}
	if message := s.messages.Get(id); message != nil {
		return message
	}
	return s.messages.Get(s.deliveries.Get(id).GetMessageId())
}

// match returns a message as it is to be shown, or nil. It looks at its deliveries from one back. If there are so many that
// the page must end among them, it returns the one to go on from.
func (s *messageSearch) match(message *store.Message, from uint64) (shown *api.Message, stoppedAt uint64) {
	wanted := s.isInPeriod(message.CreatedMs) && cmp.Or(s.req.Job, message.Job) == message.Job &&
		cmp.Or(s.req.CorrelationId, message.CorrelationId) == message.CorrelationId &&
		!slices.ContainsFunc(s.agents, func(agent string) bool { return !s.involves(message, agent) })
	if !wanted {
		return nil, 0
	}
	hasText := s.text == "" || s.isIn(message.Subject) || s.isIn(s.bodyOf(message))
	if hasText && s.recipient == "" && s.req.State == 0 {
		return s.show(message, nil), 0
	}
	for id := from; id > message.Id; id-- {
		if id < from && !s.meter.UnderSoftLimit() {
			return nil, id
		}
		d := s.deliveries.Get(id)
		if cmp.Or(s.recipient, d.Recipient) == d.Recipient && cmp.Or(s.req.State, shownState(d)) == shownState(d) &&
			(hasText || s.isIn(s.resultOf(d))) {
			return s.show(message, d), 0
		}
	}
	return nil, 0
}

// involves reports whether an agent sent a message, received it, or has held it.
func (s *messageSearch) involves(message *store.Message, agent string) bool {
	isAmong := func(index *table.Index[name]) bool {
		return index.AtOrBefore(name{s.swarm, agent}, lastDelivery(message)).ID > message.Id
	}
	return message.Sender == agent || isAmong(s.all) || isAmong(s.heldWorkOf)
}

// show gives all of a message's deliveries if they are few and small, and otherwise the one that matched, if any did.
func (s *messageSearch) show(message *store.Message, matched *store.Delivery) *api.Message {
	shown := s.showMessage(message)
	shown.Body, shown.DeliveryCount = s.shown(shown.Body), message.Deliveries
	size := proto.Size(shown)
	add := func(d *store.Delivery) bool {
		delivery := s.showInFull(d)
		delivery.Result, delivery.Checkpoint = s.shown(delivery.Result), ""
		shown.Deliveries = append(shown.Deliveries, delivery)
		size += proto.Size(delivery)
		return size <= maxReplyBytes || len(shown.Deliveries) == 1
	}
	if message.Deliveries <= maxShownDeliveries && s.eachDelivery(message, 0, add) {
		return shown
	}
	shown.Deliveries = nil
	if matched != nil {
		add(matched)
	}
	return shown
}
