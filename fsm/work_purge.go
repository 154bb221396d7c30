package fsm

import (
	"cmp"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
)

func (t *tx) purge(req *api.PurgeRequest) (*api.PurgeResponse, *api.Error) {
	if countTrue(req.Job != "", req.Queue != "", req.Key != "") != 1 || req.Sender != "" && req.Job == "" {
		return nil, refuse.Invalid("name exactly one of job (with or without sender), queue and key")
	}
	if req.Key != "" {
		return t.purgeKey(req)
	}
	from, badToken := parseID(req.PageToken)
	owner, err := t.findOwner(req)
	err = cmp.Or(badToken, err)
	if err != nil {
		return nil, err
	}
	if t.isRestoring() {
		return nil, cleanupPending("the dependants of requeued work are still being restored")
	}
	response := &api.PurgeResponse{}
	if req.Job != "" && t.isJobFinished(t.copyJob(owner)) {
		response.Purged = t.jobs.get(owner).show().Total
		t.trackJob(owner)
		t.dropJob(t.job(owner).Serial)
		return response, nil
	}
	next := func(from uint64) uint64 { return t.all.AtOrAfter(owner, from).ID }
	response.NextPageToken = t.eachMessageFrom(from, next, func(message *store.Message, d *store.Delivery) {
		if message.Unfinished == 0 && (req.Job != "" && !t.isNeededByTree(message) || req.Job == "" && t.mayPurgeFromQueue(message, d)) {
			response.Purged += uint64(message.Deliveries)
			t.purgeMessage(message)
		} else if isFinished(d) {
			response.Skipped++
		}
	})
	return response, nil
}

// eachMessageFrom visits the message of each delivery that next finds, from an id on. If it stops at the soft limit, it
// returns the page token with which to continue.
func (t *tx) eachMessageFrom(from uint64, next func(from uint64) uint64, visit func(*store.Message, *store.Delivery)) (token string) {
	t.meter.Exempt(func() {
		for begun := false; ; begun = true {
			d := t.deliveries.Get(next(from))
			if d == nil {
				return
			}
			if begun && !t.meter.UnderSoftLimit() {
				token = formatID(d.Id)
				return
			}
			message := t.messages.Get(d.MessageId)
			visit(message, d)
			from = lastDelivery(message) + 1
		}
	})
	return token
}

// mayPurgeFromQueue reports whether a queue's reviewer may drop a finished message. It may not if the message has other
// recipients, or its job is still running.
func (t *tx) mayPurgeFromQueue(message *store.Message, d *store.Delivery) bool {
	return message.Deliveries == 1 && (d.Job == "" || t.isJobFinished(t.copyJob(jobOf(d))))
}

// purgeMessage drops a message, but keeps it in its job's counts. A finished job is dropped with its last message.
func (t *tx) purgeMessage(message *store.Message) {
	job := jobOfMessage(message)
	if message.Job == "" || t.isDropping(job) {
		t.dropMessage(message)
		return
	}
	record := t.copyJob(job)
	if record.Purged == nil {
		record.Purged = make([]uint64, stateExpired+1)
	}
	t.eachDelivery(message, 0, func(d *store.Delivery) bool {
		record.Purged[countedState(d)]++
		return true
	})
	t.dropMessage(message)
	t.saveJob(record)
	if record.Finished && !t.all.Has(job) {
		t.jobRecords.Remove(record)
	}
}
