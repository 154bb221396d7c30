package fsm

import (
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
)

// A cool-down closes a throttle for every worker. If they all came back at once, the provider would refuse them again.
// So the throttle reopens in steps, each of which lets in twice as many tasks as the last.

const (
	longestCoolDown = 24 * time.Hour
	reopeningSteps  = 10
	shortestStep    = 100 * time.Millisecond
	longestStep     = 5 * time.Second
)

func (t *tx) coolDown(req *api.CoolDownRequest) (*api.CoolDownResponse, *api.Error) {
	duration := req.Duration.AsDuration()
	switch {
	case (req.Throttle == "") == (req.Queue == ""):
		return nil, refuse.Invalid("name either a throttle or a queue")
	case req.Reopen == (duration > 0) || duration > longestCoolDown:
		return nil, refuse.Invalid("give either a duration, which is more than 0 and at most 24 hours, or reopen")
	}
	throttles, err := t.throttlesToCool(req)
	if err != nil {
		return nil, err
	}
	response := &api.CoolDownResponse{}
	for _, throttle := range throttles {
		next := proto.CloneOf(throttle)
		if req.Reopen {
			next.CoolDown, err = nil, t.mayChangeThrottle(throttle)
		} else {
			next.CoolDown = t.closeFor(throttle.CoolDown, duration)
		}
		if err != nil {
			return nil, err
		}
		t.saveThrottle(next, "a cool-down")
		response.Throttles = append(response.Throttles, t.showThrottle(next))
	}
	return response, nil
}

func (t *tx) throttlesToCool(req *api.CoolDownRequest) ([]*store.Throttle, *api.Error) {
	mayCool := func(queue name) bool {
		return t.may(actionTake, typeQueue, queueOf(queue.local)) || t.may(actionReview, typeQueue, queueOf(queue.local))
	}
	if req.Queue == "" {
		throttle, err := t.findThrottle(req.Throttle)
		if err == nil && t.mayChangeThrottle(throttle) != nil && !slices.ContainsFunc(t.queuesOf[nameOfThrottle(throttle)], mayCool) {
			err = refuse.With(api.ReasonForbidden, "%s may neither take from nor review a queue of throttle %s", t.actor, throttle.Name)
		}
		return []*store.Throttle{throttle}, err
	}
	bare, err := t.checkQueue(req.Queue)
	queue := name{t.swarm, typeQueue + bare}
	switch throttles := t.throttlesOf(queue); {
	case err != nil:
		return nil, err
	case !mayCool(queue):
		return nil, t.require(actionTake, typeQueue, bare)
	case len(throttles) == 0:
		return nil, refuse.With(api.ReasonNotFound, "queue %s has no throttle to close; give it one with SetThrottle and SetQueue", bare)
	default:
		return throttles, nil
	}
}

// closeFor returns a cool-down that lasts this long from now, or the present one if that is closed for longer.
func (t *tx) closeFor(present *store.CoolDown, duration time.Duration) *store.CoolDown {
	ends := t.now() + int64(duration)
	if present != nil && present.Step == 0 && present.EndsNs >= ends {
		return present
	}
	return &store.CoolDown{EndsNs: ends, StepNs: int64(min(max(duration/reopeningSteps, shortestStep), longestStep))}
}

func (m *machine) coolDownDue() (*store.Throttle, int64) {
	first := m.coolDownEnds.First(noOwner{})
	return m.throttles.Get(first.ID), int64(first.Rank)
}

// reopenFurther begins the next step. Each is timed from its own start, so that an outage skips none.
func (m *machine) reopenFurther(throttle *store.Throttle, _ int) int {
	t := m.beginAsCluster(throttle.Swarm)
	defer t.commitChanges()
	ended, next := throttle.CoolDown, proto.CloneOf(throttle)
	next.CoolDown = nil
	if ended.Step < reopeningSteps {
		next.CoolDown = &store.CoolDown{Step: ended.Step + 1, Starts: 1 << ended.Step, EndsNs: t.now() + ended.StepNs, StepNs: ended.StepNs}
	}
	t.throttles.Put(next)
	t.openThrottle(next, "")
	return 1
}
