package workload

import (
	"cmp"
	"fmt"
	"time"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cmd/ruche/internal/format/document"
	"github.com/ruchehq/ruche/cmd/ruche/internal/format/duration"
	"github.com/ruchehq/ruche/internal/cron"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/wire"
)

// These are the cluster's fixed bounds.
const (
	maxQueueThrottles = 8
	longestPer        = 31 * 24 * time.Hour
	longestDuration   = 365 * 24 * time.Hour
)

func (n *normaliser) flow(r *Record, at *document.Node) {
	r.Throttles = foldNames(n, r.Throttles, at.At("throttles"), n.throttle)
	r.Queues = foldNames(n, r.Queues, at.At("queues"), func(name string, q *Queue, at *document.Node) {
		q.Throttles = n.list(q.Throttles, at.At("throttles"), func(text string) (string, error) {
			if _, listed := r.Throttles[wire.Fold(text)]; !listed {
				return "", fmt.Errorf("there is no throttle %s; add it under throttles", refuse.Quote(text))
			}
			return normaliseName(text)
		})
		if len(q.Throttles) > maxQueueThrottles {
			n.problems.Add(at.At("throttles").Line, "queue %s has over %d throttles", name, maxQueueThrottles)
		}
	})
	r.Schedules = foldNames(n, r.Schedules, at.At("schedules"), n.schedule)
}

func (n *normaliser) throttle(name string, t *Throttle, at *document.Node) {
	switch per, err := duration.Parse(t.Per); {
	case (t.Rate == 0) != (t.Per == ""):
		n.problems.Add(at.Line, "throttle %s needs both rate and per, as in 600 and 1m, or neither", name)
	case t.Per != "" && (err != nil || per < time.Millisecond || per > longestPer):
		n.problems.Add(at.At("per").Line, "per must be a duration from 1ms to 31d, such as 1m")
	case bool(t.PerKey) && t.Rate == 0 && t.Concurrency == 0:
		n.problems.Add(at.At("perKey").Line, "perKey needs a concurrency or a rate to apply to each key")
	}
}

func (n *normaliser) schedule(_ string, s *Schedule, at *document.Node) {
	if _, err := cron.Parse("@daily", s.TimeZone); err != nil {
		n.problems.Add(at.At("timeZone").Line, "%v", err)
	}
	if _, err := cron.Parse(s.Cron, ""); err != nil {
		n.problems.Add(at.At("cron").Line, "%v", err)
	}
	send := &s.Send
	send.To = n.list(send.To, at.At("send", "to"), normaliseName)
	for name, field := range send.durations(&api.SendRequest{}) {
		if d, err := duration.Parse(*field.text); *field.text != "" && (err != nil || d > longestDuration) {
			n.problems.Add(at.At("send", name).Line, "%s must be a duration of at most a year, such as 90s", name)
		}
	}
	forWork := send.Priority != 0 || send.MaxAttempts != 0 || send.Cost != 0 ||
		cmp.Or(send.FairnessKey, send.Backoff, send.MaxBackoff, send.AttemptTimeout) != ""
	if forWork && !bool(send.Work) && !send.toQueue() {
		n.problems.Add(at.At("send").Line, "this send has settings that only a task can have; add work: true")
	}
}
