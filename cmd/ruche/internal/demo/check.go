package demo

import (
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
)

// verdict is something that should be true, and each way in which it is not.
type verdict struct {
	statement string
	faults    []string
}

// check verifies the evidence. Messages, state and events are checked separately, so that one cannot hide a fault in another.
func check(e *evidence) []verdict {
	answers := sieve()
	return []verdict{
		{fmt.Sprintf("messages: %d tasks, each sent once and completed with the right result", taskCount), e.checkMessages(answers)},
		{"state: one effect for each task, with the right value", e.checkEffects(answers)},
		{"events: one completion for each task", e.checkEvents()},
		{fmt.Sprintf("task %d was lost with %s's first process, and attempted again", interruptedTask, killedWorker), e.checkRetry()},
		{fmt.Sprintf("the epoch rose from %d to %d", e.epochBefore, e.status.GetEpoch()), e.checkEpoch()},
		{"all three nodes are healthy voters", unhealthy(e.status)},
	}
}

// sieve finds each task's result by another method than the workers'.
func sieve() map[task]string {
	answers := map[task]string{}
	composite := make([]bool, taskCount*numbersPerTask+1)
	for n, count := 2, 0; n < len(composite); n++ {
		if !composite[n] {
			count++
			for multiple := 2 * n; multiple < len(composite); multiple += n {
				composite[multiple] = true
			}
		}
		if n%numbersPerTask == 0 {
			answers[task(n/numbersPerTask)], count = strconv.Itoa(count), 0
		}
	}
	return answers
}

// taskOf returns 0 for a message that is no task.
func taskOf(message *api.GetMessageResponse) task {
	t, _ := parseTask(message.Message.GetSubject())
	return t
}

// onceEach reports the tasks that were not counted exactly once, and whatever else was counted.
func onceEach(counts map[task]int, things string) (faults []string) {
	for t := task(1); t <= taskCount; t++ {
		if counts[t] != 1 {
			faults = append(faults, fmt.Sprintf("task %d has %d %s", t, counts[t], things))
		}
	}
	for _, t := range slices.Sorted(maps.Keys(counts)) {
		if t < 1 || t > taskCount {
			faults = append(faults, fmt.Sprintf("%s that belong to no task: %d", things, counts[t]))
		}
	}
	return faults
}

func (e *evidence) checkMessages(answers map[task]string) (faults []string) {
	counts := map[task]int{}
	for _, message := range e.messages {
		t := taskOf(message)
		for _, d := range message.Deliveries {
			counts[t]++
			if d.State != api.DeliveryState_DELIVERY_STATE_COMPLETED {
				faults = append(faults, fmt.Sprintf("task %d is %s, not completed", t, output.Enum(d.State)))
			} else if d.Result != answers[t] {
				faults = append(faults, fmt.Sprintf("task %d has the result %q, not %q", t, d.Result, answers[t]))
			}
		}
	}
	return append(onceEach(counts, "deliveries"), faults...)
}

func (e *evidence) checkEffects(answers map[task]string) (faults []string) {
	counts := map[task]int{}
	for _, effect := range e.effects {
		t := parseEffectKey(effect.Key)
		counts[t]++
		if effect.Value != answers[t] {
			faults = append(faults, fmt.Sprintf("task %d has the effect %q, not %q", t, effect.Value, answers[t]))
		}
	}
	return append(onceEach(counts, "effects"), faults...)
}

func (e *evidence) checkEvents() []string {
	tasks, counts := map[uint64]task{}, map[task]int{}
	for _, message := range e.messages {
		tasks[message.Message.GetId()] = taskOf(message)
	}
	for _, event := range e.events {
		if completes(event) {
			counts[tasks[event.MessageId]]++
		}
	}
	return onceEach(counts, "completion events")
}

// checkRetry guards against a demo that passes because its kill hit nothing.
func (e *evidence) checkRetry() []string {
	for _, message := range e.messages {
		for _, d := range message.Deliveries {
			lost := func(a *api.Attempt) bool {
				return a.Instance == firstInstance && a.Number < d.Attempt && a.Fence < d.Fence
			}
			if taskOf(message) == interruptedTask && slices.ContainsFunc(d.History, lost) {
				return nil
			}
		}
	}
	return []string{fmt.Sprintf("task %d shows no lost attempt before its last", interruptedTask)}
}

func (e *evidence) checkEpoch() []string {
	if e.epochBefore == 0 || e.status.GetEpoch() <= e.epochBefore {
		return []string{fmt.Sprintf("the epoch was %d at the kill, and is %d", e.epochBefore, e.status.GetEpoch())}
	}
	return nil
}

func unhealthy(status *api.GetStatusResponse) (faults []string) {
	for _, name := range nodeNames {
		if !slices.ContainsFunc(status.GetNodes(), func(n *api.Node) bool { return n.Name == name && n.Voter && n.Healthy }) {
			faults = append(faults, fmt.Sprintf("node %s is not a healthy voter", name))
		}
	}
	return faults
}
