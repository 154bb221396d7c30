package bridge

import (
	"cmp"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/sleep"
)

const (
	// maxWait ends before hosts give up on a call.
	maxWait = 45 * time.Second
	// pollInterval is how often a wait looks for work in queues whose events the agent may not see.
	pollInterval = 2 * time.Second
	// minPollInterval keeps a busy swarm's events from making a wait spin.
	minPollInterval = 100 * time.Millisecond
)

// workOffer is one attempt at some ready work, or else a count of work that the agent may not preview.
type workOffer struct {
	delivery, attempt, unseen uint64
	queue                     string
}

type waitArgs struct {
	Seconds uint64   `arg:"seconds" doc:"At most 45, the default."`
	Paths   []string `arg:"paths" doc:"Also return once no other agent claims these."`
}

func (t *toolCall) wait(args waitArgs) error {
	wanted, err := t.resources(args.Paths, false)
	if err != nil {
		return err
	}
	most := uint64(maxWait / time.Second)
	seconds := min(cmp.Or(args.Seconds, most), most)
	for end := time.Now().Add(time.Duration(seconds) * time.Second); ; {
		if over, err := t.hasNews(wanted); over || err != nil {
			return err
		}
		left := time.Until(end)
		if left <= 0 {
			t.out.line("Nothing new in %d s. Call wait again, or status.", seconds)
			if len(t.offered) > 0 {
				t.out.line("Work that you were told of is still ready; call take.")
			}
			return nil
		}
		t.waitForEvent(min(left, pollInterval))
		if err := t.begin(); err != nil {
			return err
		}
	}
}

// waitForEvent returns at the next event, and lets other calls run meanwhile.
func (t *toolCall) waitForEvent(most time.Duration) {
	after := t.revision
	t.mu.Unlock()
	defer t.mu.Lock()
	sleep.For(t.ctx, min(most, minPollInterval))
	// An error is ignored, since the next check returns it again.
	_, _ = t.c.ListEvents(t.ctx, &api.ListEventsRequest{AfterRevision: &after, Limit: 1, Wait: durationpb.New(max(most-minPollInterval, 0))})
}

// hasNews reports whether a wait should end. The reply's notifications give most of the reasons.
func (t *toolCall) hasNews(wanted []*api.Resource) (bool, error) {
	if err := t.readUpdates(); err != nil {
		return false, err
	}
	in, err := t.inbox()
	if err != nil {
		return false, err
	}
	if len(wanted) > 0 {
		_, others, err := t.claims()
		if err != nil {
			return false, err
		}
		if len(conflicting(others, wanted)) == 0 {
			t.out.line("No other agent claims %s now. Call claim.", joinShort(pathsOf(wanted)))
			return true, nil
		}
	}
	fresh, err := t.hasNewWork(in, len(wanted) == 0 && !t.holdsTask())
	if fresh {
		ready, _ := t.readyWork()
		t.out.sections([]section{ready}, statusBytes/2)
	}
	return fresh || len(in.messages)+len(t.updates) > 0 || slices.ContainsFunc(t.losses, func(l *loss) bool { return !l.reported }), err
}

// hasNewWork reports whether there is ready work that no earlier wait has reported. An agent that ignores some work can thus still wait.
func (t *toolCall) hasNewWork(in inbox, idle bool) (fresh bool, err error) {
	offered, tasks := map[workOffer]bool{}, in.tasks
	if idle {
		queued, others, err := t.queued()
		if err != nil {
			return false, err
		}
		tasks = slices.Concat(tasks, queued)
		for _, queue := range append([]string{Queue}, t.queues...) {
			for count := range min(others[queue], pageSize) {
				offered[workOffer{unseen: count + 1, queue: queue}] = true
			}
		}
	}
	for _, d := range tasks {
		if d.Sender != t.agent {
			offered[workOffer{delivery: d.Id, attempt: uint64(d.Attempt)}] = true
		}
	}
	for o := range offered {
		fresh = fresh || !t.offered[o]
	}
	t.offered = offered
	return fresh, nil
}
