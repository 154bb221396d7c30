package fsm

import (
	"cmp"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/fsm/internal/table"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
)

// Each way of listing deliveries has an index that holds little else, so that no list has to skip many.

func (t *tx) listDeliveries(req *api.ListDeliveriesRequest) (*api.ListDeliveriesResponse, *api.Error) {
	from, err := parseID(req.PageToken)
	err = cmp.Or(err, checkListing(req))
	if err != nil {
		return nil, err
	}
	// Listing an agent's or a job's deliveries needs a grant that covers them all. In other lists, access is checked
	// for each delivery.
	mixed := req.Queue != "" || req.WholeSwarm || req.BlockedBy != 0 || req.Blocking != 0
	response, page := &api.ListDeliveriesResponse{}, t.page(req.Limit)
	visit := func(d *store.Delivery) bool {
		var shown *api.Delivery
		state := shownState(d)
		if req.AsCounted {
			state = countedState(d)
		}
		wanted := req.State == state || req.State == 0 && (req.All || !isFinished(d))
		if wanted && (!mixed || t.seesMessage(t.messages.Get(d.MessageId))) {
			shown = t.showSummary(d)
		}
		return addToPage(page, &response.Deliveries, formatID(d.Id), shown)
	}
	if req.BlockedBy != 0 || req.Blocking != 0 {
		err = t.eachLinked(req, from, visit)
	} else {
		err = t.eachOwned(req, from, visit)
	}
	response.NextPageToken = page.next
	return response, err
}

func checkListing(req *api.ListDeliveriesRequest) *api.Error {
	ways := countTrue(req.Agent != "" || req.Job != "" || req.Sent || req.Held,
		req.Queue != "", req.WholeSwarm, req.BlockedBy != 0, req.Blocking != 0)
	switch {
	case req.Held && (req.Job != "" || req.Sent):
		return refuse.Invalid("held goes with neither job nor sent; leave them out")
	case ways > 1:
		return refuse.Invalid(
			"queue, wholeSwarm, blockedBy and blocking each stand alone; leave out the others, and agent, job, sent and held")
	case req.WholeSwarm && !isStuck(req.State):
		return refuse.Invalid("wholeSwarm lists only blocked or dead deliveries; give that state, or name an agent, a queue or a job")
	}
	return nil
}

func countTrue(conditions ...bool) (count int) {
	for _, holds := range conditions {
		if holds {
			count++
		}
	}
	return count
}

// eachLinked visits the deliveries that wait for a message, or that it waits for.
func (t *tx) eachLinked(req *api.ListDeliveriesRequest, from uint64, visit func(*store.Delivery) bool) *api.Error {
	message, err := t.findMessage(max(req.BlockedBy, req.Blocking))
	if err != nil {
		return err
	}
	first := from
	if d := t.deliveries.Get(from); d != nil {
		first = d.MessageId
	}
	each := func(id uint64) bool { return t.eachDelivery(t.messages.Get(id), from, visit) }
	if req.Blocking != 0 {
		blockers := t.blockers
		if message.AfterEnded {
			blockers = t.awaitedBy
		}
		// Retention can drop a prerequisite before its verdict has propagated.
		blockers.Ascend(message.Id, first, func(r table.Item) bool { return t.messages.Get(r.ID) == nil || each(r.ID) })
		return nil
	}
	for id, more := t.nextWaiting(message.Id, first), true; id != 0 && more; id = t.nextWaiting(message.Id, id+1) {
		if suspended := t.deliveries.Get(id); suspended != nil {
			more = id < from || visit(suspended)
		} else {
			more = each(id)
		}
	}
	return nil
}

// nextWaiting returns the first blocked message or suspended delivery, from an id on, that waits for a message. It returns 0
// if there is none.
func (t *tx) nextWaiting(awaited, from uint64) uint64 {
	next := t.waitersFor.AtOrAfter(awaited, from).ID
	t.edges.Ascend(pairKey(awaited, from), func(e *store.Edge) bool {
		if e.Prerequisite == awaited {
			next = min(cmp.Or(next, e.Dependant), e.Dependant)
		}
		return false
	})
	return next
}

func (t *tx) eachOwned(req *api.ListDeliveriesRequest, from uint64, visit func(*store.Delivery) bool) *api.Error {
	owner, err := t.listedOwner(req)
	if err != nil {
		return err
	}
	owned := t.unfinished
	switch {
	case req.Sent && req.Job == "":
		t.sent.Ascend(owner, from, func(r table.Item) bool { return t.eachDelivery(t.messages.Get(r.ID), from, visit) })
		return nil
	case req.Held:
		owned = t.workOf
	case req.State == stateSuspended:
		owned = t.suspended
	case t.inState[req.State] != nil:
		owned = t.inState[req.State]
	case req.All || req.State == stateAcknowledged || req.State == stateCompleted:
		owned = t.all
	}
	owned.Ascend(owner, from, func(r table.Item) bool { return visit(t.deliveries.Get(r.ID)) })
	return nil
}

// listedOwner returns the swarm, queue, job or agent whose deliveries are asked for.
func (t *tx) listedOwner(req *api.ListDeliveriesRequest) (name, *api.Error) {
	switch {
	case req.WholeSwarm:
		return name{swarm: t.swarm}, nil
	case req.Queue != "":
		queue, err := t.checkQueue(req.Queue)
		return name{t.swarm, typeQueue + queue}, err
	case req.Job != "":
		return t.findJob(req.Agent, req.Job)
	case req.Agent == "" && t.agent == nil && !req.Sent:
		return name{}, refuse.Invalid("an operator has no inbox; name an agent, a queue or a job")
	}
	return t.findReviewed(req.Agent)
}
