package fsm

import (
	"fmt"
	"math"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/fsm/internal/table"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
)

// A task may start if its job and its queue are not paused, and each throttle of its queue has room for it.
//
// What holds up only some of a queue's tasks must not hold up the others. So a Take sets aside a task whose job is
// paused, or whose key is throttled. What holds up the whole queue is checked at each Take, and sets nothing aside.

// runningName is a queue and a fairness key.
type runningName struct {
	queue name
	key   string
}

func (m *machine) costOfTask(d *store.Delivery) uint64 {
	return max(m.messages.Get(d.MessageId).Cost, 1)
}

// throttlesOf returns the throttles of a recipient. Only a queue has any.
func (m *machine) throttlesOf(recipient name) (throttles []*store.Throttle) {
	for _, local := range m.settingsOf[recipient].GetThrottles() {
		throttles = append(throttles, m.throttleByName[name{recipient.swarm, local}])
	}
	return throttles
}

// runningUnder counts the running tasks of a throttle's queues: those with one key, or with allKeys all of them.
func (m *machine) runningUnder(throttle *store.Throttle, key string, allKeys bool) (running int) {
	for _, queue := range m.queuesOf[nameOfThrottle(throttle)] {
		m.meter.Charge(table.StepCost)
		if allKeys {
			running += m.inState[stateAccepted].Count(queue)
		} else {
			running += m.running[runningName{queue, key}]
		}
	}
	return running
}

// roomUnder returns how many tasks like this one a throttle's limits would let start now.
func (m *machine) roomUnder(throttle *store.Throttle, d *store.Delivery, cost uint64) int {
	limit, slots, units := limitOf(throttle, d), math.MaxInt32, uint64(math.MaxUint64)
	if throttle.Concurrency != 0 {
		slots = max(int(throttle.Concurrency)-m.runningUnder(throttle, limit.key, !throttle.PerKey), 0)
	}
	if throttle.Rate != 0 {
		units = throttle.Rate - min(m.unitsUsed(throttle, limit), throttle.Rate)
	}
	m.eachBookedAhead(d, limit, func(booking *store.Booking) bool {
		slots, units = max(slots-1, 0), units-min(booking.Units, units)
		return slots > 0 && units >= cost
	})
	return int(min(uint64(slots), units/cost))
}

// startsAllowed returns how many tasks a queue's pause and cool-downs would let start now.
func (m *machine) startsAllowed(queue name) int {
	if m.settingsOf[queue].GetPaused() {
		return 0
	}
	starts := math.MaxInt32
	for _, throttle := range m.throttlesOf(queue) {
		if throttle.CoolDown != nil {
			starts = min(starts, int(throttle.CoolDown.Starts))
		}
	}
	return starts
}

// queueRoom returns how many tasks like this one its queue could start now, whatever their keys.
func (m *machine) queueRoom(d *store.Delivery) int {
	room := m.startsAllowed(recipientOf(d))
	for _, throttle := range m.throttlesOf(recipientOf(d)) {
		if !throttle.PerKey {
			room = min(room, m.roomUnder(throttle, d, m.costOfTask(d)))
		}
	}
	return room
}

// throttleOfKey returns a throttle that has no room for a task's key now, and will have. It returns nil if there is none.
func (m *machine) throttleOfKey(d *store.Delivery) *store.Throttle {
	for _, throttle := range m.throttlesOf(recipientOf(d)) {
		if !throttle.PerKey {
			continue
		}
		if cost := m.costOfTask(d); !exceedsRate(throttle, cost) && m.roomUnder(throttle, d, cost) == 0 {
			return throttle
		}
	}
	return nil
}

func exceedsRate(throttle *store.Throttle, cost uint64) bool {
	return throttle.Rate != 0 && cost > throttle.Rate
}

func whyTooCostly(throttle *store.Throttle, cost uint64) string {
	return fmt.Sprintf("its cost of %d is more than the whole rate of throttle %s, which is %d", cost, throttle.Name, throttle.Rate)
}

// whyNeverStarts returns why a task of this cost could never start in a queue, or "".
func (m *machine) whyNeverStarts(queue name, cost uint64) string {
	for _, throttle := range m.throttlesOf(queue) {
		if exceedsRate(throttle, cost) {
			return whyTooCostly(throttle, cost)
		}
	}
	return ""
}

func (m *machine) isJobPaused(d *store.Delivery) bool {
	return d.Job != "" && m.pausedJobs.Count(d.Swarm) > 0 && isPaused(m.job(jobOf(d)))
}

// mustStepAside reports whether something holds up a ready task that does not apply to all the tasks of its queue.
func (m *machine) mustStepAside(d *store.Delivery) bool {
	return m.isJobPaused(d) ||
		m.settingsOf[recipientOf(d)] != nil && (m.throttleOfKey(d) != nil || m.whyNeverStarts(recipientOf(d), m.costOfTask(d)) != "")
}

// setAside takes a task that must step aside out of the way of the others.
func (t *tx) setAside(d *store.Delivery) {
	next := copyDelivery(d)
	switch cause := t.whyNeverStarts(recipientOf(d), t.costOfTask(d)); {
	case t.isJobPaused(d):
		t.park(d)
	case cause != "":
		// The rate has been lowered since the Send. Dead work is visible, and can be requeued.
		next.Spent, next.Result = t.messages.Get(d.MessageId).MaxAttempts, cause
		t.setState(next, stateDead)
		t.saveDelivery(next, cause)
	default:
		next.ThrottledBy = t.throttleOfKey(d).Name
		t.putDelivery(next)
		t.book(next)
	}
}

// countStart counts a task that is being taken against the throttles of its queue.
func (t *tx) countStart(d *store.Delivery) {
	for _, throttle := range t.throttlesOf(recipientOf(d)) {
		t.noteRoomChange(throttle)
		if throttle.Rate != 0 {
			t.addToWindow(throttle, limitOf(throttle, d), t.costOfTask(d))
		}
		if throttle.CoolDown != nil {
			throttle = proto.CloneOf(throttle)
			throttle.CoolDown.Starts--
			t.throttles.Put(throttle)
		}
		if t.isShared(throttle) {
			// The first task of another queue may now have to book room, or to step aside.
			t.wakeQueuesOf(throttle)
		}
	}
}

// freeSlot must be called when a task has stopped running.
func (t *tx) freeSlot(d *store.Delivery) {
	for _, throttle := range t.throttlesOf(recipientOf(d)) {
		if throttle.Concurrency != 0 {
			t.openThrottle(throttle, limitOf(throttle, d).key)
		}
	}
}

// openThrottle must be called when a throttle may have gained room for a key.
func (t *tx) openThrottle(throttle *store.Throttle, key string) {
	t.noteRoomChange(throttle)
	t.unthrottle(join(throttle.Name, key))
	t.startGrace(limitName{t.swarm, throttle.Name, key})
	t.wakeQueuesOf(throttle)
}

func (t *tx) wakeQueuesOf(throttle *store.Throttle) {
	// Takers are woken after the entry, so once is enough however many tasks have started or stopped.
	if t.woken[throttle.Name] {
		return
	}
	if t.woken == nil {
		t.woken = map[string]bool{}
	}
	t.woken[throttle.Name] = true
	for _, queue := range t.queuesOf[nameOfThrottle(throttle)] {
		t.meter.Charge(table.ReadCost)
		t.wakeTakers(queue)
	}
}

// unthrottle brings back the tasks that were set aside for a throttle, or for a throttle and a key.
func (t *tx) unthrottle(target string) {
	if t.throttled.Count(name{t.swarm, target}) > 0 {
		t.startCleanup(&store.Cleanup{Kind: cleanupUnthrottle, Target: target})
	}
}

// unthrottleNext passes over the tasks once, since a Take may meanwhile set some of them aside again.
func (t *tx) unthrottleNext(c *store.Cleanup) (done bool) {
	d := t.deliveries.Get(t.throttled.AtOrAfter(name{t.swarm, c.Target}, c.NextId).ID)
	if d == nil {
		return true
	}
	c.NextId = d.Id + 1
	d = copyDelivery(d)
	d.ThrottledBy = ""
	t.putDelivery(d)
	t.wakeTakers(recipientOf(d))
	return false
}

// wakeTakers wakes those who wait for a recipient's work, after something that held it up has gone.
func (m *machine) wakeTakers(source name) {
	m.wake(Topic{kind: topicWork, name: source})
	m.wake(Topic{kind: topicFlow, name: source})
	if m.suspects.Count(source) > 0 {
		m.wake(Topic{kind: topicSuspects, name: source})
	}
}

// supplyOf returns how many waiting takers a recipient's work could serve now. It may be too low, since the coordinator
// asks again after each entry. It must be 0 if a Take would change nothing, or takers would be woken for ever.
func (m *machine) supplyOf(source name) int {
	supply := m.ready.Count(source) + m.laneHeads.Count(source)
	if m.settingsOf[source] == nil {
		return supply + m.behindCount[source]
	}
	starts := m.startsAllowed(source)
	if starts > 0 && m.needsBooking(m.throttledKeyless(source)) {
		return 1
	}
	first := m.firstInLine(source)
	if starts == 0 || first.ID == 0 {
		return 0
	}
	if slices.ContainsFunc(m.throttlesOf(source), (*store.Throttle).GetPerKey) {
		supply = m.laneHeads.Count(source) + min(m.ready.Count(source), 1)
	} else {
		supply += m.behindCount[source]
	}
	// If a suspect is ahead, a Take may meet either of them.
	if suspect := m.suspects.First(source); suspect.ID != 0 && suspect.Rank <= first.Rank {
		supply = min(supply, m.usefulTakes(m.deliveries.Get(suspect.ID)))
	}
	return min(supply, m.usefulTakes(m.deliveries.Get(first.ID)))
}

// usefulTakes returns how many Takes would change something, if this is the first task that they meet.
func (m *machine) usefulTakes(d *store.Delivery) int {
	if m.mustStepAside(d) {
		return 1
	}
	if room := m.queueRoom(d); room > 0 {
		return room
	}
	return countTrue(m.needsBooking(d))
}

// checkCost refuses a task that could never start.
func (t *tx) checkCost(req *api.SendRequest, recipients []string) *api.Error {
	for _, recipient := range recipients {
		if why := t.whyNeverStarts(name{t.swarm, recipient}, req.Cost); why != "" {
			return neverStarts(recipient, why)
		}
	}
	return nil
}

func neverStarts(recipient, why string) *api.Error {
	return refuse.Invalid("the task could never start in %s: %s; split it, or raise the rate", recipient, why)
}
