package workload

import (
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cmd/ruche/internal/format/duration"
)

// What the cluster fills in for a task that does not say. An export leaves these out.
const (
	defaultAttempts   = 5
	defaultBackoff    = time.Second
	defaultMaxBackoff = 5 * time.Minute
)

// operator is the owner of the schedules that an operator has set.
const operator = "@operator"

// UpdateFlow changes the record to match a swarm's throttles, queue settings and schedules. It leaves out the schedules
// that agents own, and returns their names: applying the record would send their messages with the operator's authority.
func (r *Record) UpdateFlow(throttles []*api.Throttle, queues []*api.Queue, schedules []*api.Schedule) (leftOut []string) {
	before := *r
	r.Throttles, r.Queues, r.Schedules = map[string]Throttle{}, map[string]Queue{}, map[string]Schedule{}
	for _, t := range throttles {
		r.Throttles[t.Name] = Throttle{Number(t.Concurrency), Number(t.Rate), wordDuration(before.Throttles[t.Name].Per, t.Per), Flag(t.PerKey)}
	}
	for name, q := range before.Queues {
		// A queue that has no settings, tasks or workers is not listed.
		if q.Paused != nil {
			q.Paused = new(Flag(false))
		}
		r.Queues[name] = Queue{Paused: q.Paused}
	}
	for _, live := range queues {
		q, stated := r.Queues[live.Name], before.Queues[live.Name].Throttles
		q.Throttles = slices.DeleteFunc(slices.Clone(stated), func(name string) bool { return !slices.Contains(live.Throttles, name) })
		q.Throttles = appendUnique(q.Throttles, live.Throttles...)
		if live.Paused {
			q.Paused = new(Flag(true))
		}
		if live.Paused || len(q.Throttles) > 0 {
			r.Queues[live.Name] = q
		}
	}
	for _, s := range schedules {
		if s.Owner != operator {
			leftOut = append(leftOut, s.Name)
			continue
		}
		r.Schedules[s.Name] = Schedule{
			Cron: s.Cron, TimeZone: s.TimeZone, AllowOverlap: s.Overlap == api.Overlap_OVERLAP_ALLOW, Paused: Flag(s.Paused),
			Send: sendOf(s.Send, before.Schedules[s.Name].Send),
		}
	}
	return leftOut
}

// sendOf keeps the wording of what the record stated, where that is still true.
func sendOf(live *api.SendRequest, stated Send) Send {
	s := stated
	s.To, s.Subject, s.Body, s.ContentType, s.CorrelationID = live.To, live.Subject, live.Body, live.ContentType, live.CorrelationId
	s.Job, s.Step, s.Headers, s.FairnessKey = live.Job, live.Step, live.Headers, live.FairnessKey
	s.Cost, s.Priority, s.MaxAttempts = Number(live.Cost), Number(live.Priority), Number(live.MaxAttempts)
	if !s.toQueue() {
		s.Work = Flag(live.Work)
	}
	for _, field := range s.durations(live) {
		*field.text = wordDuration(*field.text, *field.value)
	}
	if stated.MaxAttempts == 0 && s.MaxAttempts == defaultAttempts {
		s.MaxAttempts = 0
	}
	if stated.Backoff == "" && live.Backoff.AsDuration() == defaultBackoff {
		s.Backoff = ""
	}
	if stated.MaxBackoff == "" && live.MaxBackoff.AsDuration() == max(defaultMaxBackoff, live.Backoff.AsDuration()) {
		s.MaxBackoff = ""
	}
	return s
}

func wordDuration(stated string, live *durationpb.Duration) string {
	switch {
	case live == nil:
		return ""
	case proto.Equal(durationOf(stated), live):
		return stated
	}
	return duration.Exact(live.AsDuration())
}
