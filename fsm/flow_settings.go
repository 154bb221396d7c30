package fsm

import (
	"slices"
	"strings"
	"time"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/fsm/internal/table"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
	"github.com/ruchehq/ruche/internal/wire"
)

const (
	maxQueueThrottles = 8
	// maxSharingQueues bounds the queues that each start and each finish under a throttle must look at.
	maxSharingQueues = 100
	shortestPer      = time.Millisecond
	longestPer       = 31 * 24 * time.Hour
	// maxUnits bounds a rate and a cost, so that no sum of them overflows.
	maxUnits = 1 << 48
)

func nameOfThrottle(throttle *store.Throttle) name {
	return name{throttle.Swarm, throttle.Name}
}

// nameOfQueue returns the queue's name as a recipient.
func nameOfQueue(settings *store.QueueSettings) name {
	return name{settings.Swarm, typeQueue + settings.Name}
}

func (m *machine) indexFlow() {
	m.indexLanes()
	m.indexBookings()
	m.running, m.queuesOf = map[runningName]int{}, map[name][]name{}
	m.deliveries.OnChange(countHook(m.running, func(d *store.Delivery) (runningName, bool) {
		return runningName{recipientOf(d), d.FairnessKey}, d.State == stateAccepted
	}))
	m.settingsOf = table.UniqueIndex(m.queueSettings, nameOfQueue)
	m.queueSettings.OnChange(func(old, next *store.QueueSettings) {
		if slices.Equal(old.GetThrottles(), next.GetThrottles()) {
			return
		}
		for _, throttle := range old.GetThrottles() {
			m.shareThrottle(name{old.Swarm, throttle}, nameOfQueue(old), false)
		}
		for _, throttle := range next.GetThrottles() {
			m.shareThrottle(name{next.Swarm, throttle}, nameOfQueue(next), true)
		}
	})
	m.throttleByName = table.UniqueIndex(m.throttles, nameOfThrottle)
	m.throttlesIn = table.IndexBy(m.throttles, func(x *store.Throttle) table.Position[string] { return byID(x.Swarm, x.Serial) })
	m.coolDownEnds = table.IndexBy(m.throttles, func(x *store.Throttle) table.Position[noOwner] {
		return table.At(noOwner{}, uint64(x.CoolDown.GetEndsNs()), x.Serial).When(x.CoolDown != nil)
	})
	m.windowOf = table.UniqueIndex(m.windows, nameOfWindow)
	m.windowsIn = table.IndexBy(m.windows, func(w *store.RateWindow) table.Position[string] { return byID(w.Swarm, w.Serial) })
	m.windowEnds = table.IndexBy(m.windows, func(w *store.RateWindow) table.Position[noOwner] {
		return table.At(noOwner{}, uint64(w.StartedNs[0]+w.PerNs), w.Serial)
	})
}

// shareThrottle adds a queue to the sorted list of those that use a throttle, or removes it.
func (m *machine) shareThrottle(throttle, queue name, uses bool) {
	queues := slices.DeleteFunc(slices.Clone(m.queuesOf[throttle]), func(other name) bool { return other == queue })
	if uses {
		queues = append(queues, queue)
		slices.SortFunc(queues, func(a, b name) int { return strings.Compare(a.local, b.local) })
	}
	m.queuesOf[throttle] = queues
	if len(queues) == 0 {
		delete(m.queuesOf, throttle)
	}
}

func (t *tx) seesThrottle(throttle *store.Throttle) bool {
	queues := t.queuesOf[nameOfThrottle(throttle)]
	return len(queues) == 0 && t.mayReview() || slices.ContainsFunc(queues, t.knowsQueue)
}

func (t *tx) knowsQueue(queue name) bool {
	return t.seesQueue(queueOf(queue.local)) || t.may(actionTake, typeQueue, queueOf(queue.local))
}

// mayChangeThrottle requires the review grant on every queue that uses a throttle, or on anything if none does.
func (t *tx) mayChangeThrottle(throttle *store.Throttle) *api.Error {
	reviewsAll := t.mayReview() && !slices.ContainsFunc(t.queuesOf[nameOfThrottle(throttle)], func(queue name) bool {
		return !t.may(actionReview, typeQueue, queueOf(queue.local))
	})
	if reviewsAll {
		return nil
	}
	return refuse.With(api.ReasonForbidden,
		"only an operator, or a reviewer of all the queues that use it, may change or share throttle %s; ask one of them", throttle.Name)
}

func (t *tx) findThrottle(text string) (*store.Throttle, *api.Error) {
	if throttle := t.throttleByName[name{t.swarm, wire.Fold(text)}]; throttle != nil {
		return throttle, nil
	}
	return nil, refuse.With(api.ReasonNotFound, "there is no throttle %s; list the throttles, or create it with SetThrottle",
		refuse.Quote(text))
}

func (t *tx) showThrottle(throttle *store.Throttle) *api.Throttle {
	shown := &api.Throttle{
		Name: throttle.Name, Concurrency: throttle.Concurrency, Rate: throttle.Rate, PerKey: throttle.PerKey,
		Running: uint64(t.runningUnder(throttle, "", true)), Reopening: throttle.CoolDown.GetStep() > 0,
	}
	for _, queue := range t.queuesOf[nameOfThrottle(throttle)] {
		if t.knowsQueue(queue) {
			shown.Queues = append(shown.Queues, queueOf(queue.local))
		}
	}
	if throttle.Rate != 0 {
		shown.Per = showDuration(throttle.PerNs)
	}
	if !throttle.PerKey {
		shown.Used = t.unitsUsed(throttle, limitName{throttle.Swarm, throttle.Name, ""})
	}
	if throttle.CoolDown != nil && !shown.Reopening {
		shown.ClosedFor = showDuration(max(throttle.CoolDown.EndsNs-t.now(), 0))
	}
	return shown
}

// wantedThrottle returns a throttle as a request would leave it. It changes nothing.
func (t *tx) wantedThrottle(req *api.SetThrottleRequest) (*store.Throttle, *api.Error) {
	local, err := t.checkName("throttle", req.Name)
	switch per := req.Per.AsDuration(); {
	case err != nil:
		return nil, err
	case (req.Rate == 0) != (req.Per == nil):
		return nil, refuse.Invalid("rate and per go together, as in 600 per minute; give both or neither")
	case req.Per != nil && (per < shortestPer || per > longestPer):
		return nil, refuse.Invalid("per must be from 1 millisecond to 31 days")
	case req.Rate > maxUnits:
		return nil, refuse.Invalid("rate is over %d; count in larger units", uint64(maxUnits))
	case req.PerKey && req.Rate == 0 && req.Concurrency == 0:
		return nil, refuse.Invalid("perKey needs a concurrency or a rate to apply to each key")
	}
	present := t.throttleByName[name{t.swarm, local}]
	return &store.Throttle{
		Serial: present.GetSerial(), Swarm: t.swarm, Name: local, CoolDown: present.GetCoolDown(), Stated: present.GetStated(),
		Concurrency: req.Concurrency, Rate: req.Rate, PerNs: int64(req.Per.AsDuration()), PerKey: req.PerKey,
		HoldsAll: present.GetHoldsAll(), HoldsKeyless: present.GetHoldsKeyless(),
	}, nil
}

func (t *tx) setThrottle(req *api.SetThrottleRequest) (*api.SetThrottleResponse, *api.Error) {
	throttle, err := t.wantedThrottle(req)
	if err != nil {
		return nil, err
	}
	if err := t.mayChangeThrottle(throttle); err != nil {
		return nil, err
	}
	t.saveThrottle(throttle, "")
	t.unthrottle(throttle.Name)
	return &api.SetThrottleResponse{Throttle: t.showThrottle(throttle)}, nil
}

func (t *tx) saveThrottle(throttle *store.Throttle, cause string) {
	if throttle.Serial == 0 {
		throttle.Serial, t.addsData = t.nextSerial(), true
	}
	t.emit(&api.Event{Type: api.EventType_EVENT_TYPE_THROTTLE_CHANGED, Name: throttle.Name, Cause: cause})
	shortened := throttle.PerNs < t.throttleByName[nameOfThrottle(throttle)].GetPerNs()
	t.throttles.Put(throttle)
	t.openThrottle(throttle, "")
	if shortened {
		t.trimWindows(throttle.Name)
	}
}

func (t *tx) removeThrottle(req *api.RemoveThrottleRequest) (*api.RemoveThrottleResponse, *api.Error) {
	throttle, err := t.findThrottle(req.Name)
	if err != nil {
		return nil, err
	}
	if err := t.mayChangeThrottle(throttle); err != nil {
		return nil, err
	}
	if queues := t.queuesOf[nameOfThrottle(throttle)]; len(queues) > 0 {
		return nil, refuse.Invalid("%s uses throttle %s; take it off its queues first", queues[0].local, throttle.Name)
	}
	t.emit(&api.Event{Type: api.EventType_EVENT_TYPE_THROTTLE_CHANGED, Name: throttle.Name, Cause: "it was removed"})
	t.throttles.Remove(throttle)
	t.trimWindows(throttle.Name)
	return &api.RemoveThrottleResponse{}, nil
}

func (t *tx) listThrottles(req *api.ListThrottlesRequest) (*api.ListThrottlesResponse, *api.Error) {
	throttles, next, err := listPage(t, t.throttlesIn, t.swarm, req, func(serial uint64) *api.Throttle {
		if throttle := t.throttles.Get(serial); t.seesThrottle(throttle) {
			return t.showThrottle(throttle)
		}
		return nil
	})
	return &api.ListThrottlesResponse{Throttles: throttles, NextPageToken: next}, err
}

// wantedSettings returns a queue's settings as a request would leave them. It changes nothing.
func (t *tx) wantedSettings(req *api.SetQueueRequest) (*store.QueueSettings, *api.Error) {
	queue, err := t.checkQueue(req.Queue)
	switch {
	case err != nil:
		return nil, err
	case req.ClearThrottles && len(req.Throttles) > 0:
		return nil, refuse.Invalid("give either throttles or clearThrottles")
	case len(req.Throttles) > maxQueueThrottles:
		return nil, refuse.With(api.ReasonTooLarge, "a queue has at most %d throttles", maxQueueThrottles)
	}
	present := t.settingsOf[name{t.swarm, typeQueue + queue}]
	settings := &store.QueueSettings{Swarm: t.swarm, Name: queue, Paused: present.GetPaused(), Stated: present.GetStated()}
	if req.Paused != nil {
		settings.Paused = req.GetPaused()
	}
	for _, throttle := range req.Throttles {
		settings.Throttles = append(settings.Throttles, wire.Fold(throttle))
	}
	settings.Throttles = slices.Compact(slices.Sorted(slices.Values(settings.Throttles)))
	if len(req.Throttles) == 0 && !req.ClearThrottles {
		settings.Throttles = present.GetThrottles()
	}
	return settings, nil
}

func (t *tx) setQueue(req *api.SetQueueRequest) (*api.SetQueueResponse, *api.Error) {
	if req.Paused == nil && len(req.Throttles) == 0 && !req.ClearThrottles {
		return nil, refuse.Invalid("give at least one of paused, throttles and clearThrottles")
	}
	settings, err := t.wantedSettings(req)
	if err != nil {
		return nil, err
	}
	if err := t.require(actionReview, typeQueue, settings.Name); err != nil {
		return nil, err
	}
	if err := t.saveSettings(settings); err != nil {
		return nil, err
	}
	return &api.SetQueueResponse{Queue: t.showQueue(settings.Name)}, nil
}

func (t *tx) saveSettings(settings *store.QueueSettings) *api.Error {
	queue := nameOfQueue(settings)
	before := t.throttlesOf(queue)
	for _, local := range settings.Throttles {
		throttle, err := t.findThrottle(local)
		switch {
		case err != nil:
			return err
		case slices.Contains(before, throttle):
		case t.mayChangeThrottle(throttle) != nil:
			return t.mayChangeThrottle(throttle)
		case len(t.queuesOf[nameOfThrottle(throttle)]) >= maxSharingQueues:
			return refuse.With(api.ReasonTooLarge, "at most %d queues can share throttle %s", maxSharingQueues, local)
		}
	}
	t.emit(&api.Event{Type: api.EventType_EVENT_TYPE_QUEUE_CHANGED, Queue: settings.Name})
	if holdsUp(settings) || t.settingsOf[queue] != nil {
		settings.Stated = settings.Stated && holdsUp(settings)
		t.putSettings(settings)
		t.dropUnusedSettings(settings)
	}
	for _, throttle := range t.throttlesOf(queue) {
		t.noteRoomChange(throttle)
	}
	for _, throttle := range before {
		// A pause, too, gives up the room that the queue's tasks have booked.
		if settings.Paused || !slices.Contains(settings.Throttles, throttle.Name) {
			t.unthrottle(throttle.Name)
			t.openThrottle(throttle, "")
		}
	}
	t.wakeTakers(queue)
	return nil
}

// holdsUp reports whether settings have any effect on their queue. They may be nil.
func holdsUp(settings *store.QueueSettings) bool {
	return settings.GetPaused() || len(settings.GetThrottles()) > 0
}

// dropUnusedSettings removes settings that have no effect, once no ready task follows their stopwatches.
func (t *tx) dropUnusedSettings(settings *store.QueueSettings) {
	if !holdsUp(settings) && t.queues.live[name{settings.Swarm, settings.Name}].states[statePending] == 0 {
		t.queueSettings.Remove(settings)
	}
}
