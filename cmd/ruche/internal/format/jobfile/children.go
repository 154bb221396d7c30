package jobfile

import (
	"cmp"
	"errors"
	"strings"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/wire"
)

// ReadChildren is [Read] for the children of a task. name returns the step of each, in the order written. It may change
// a name that a line gives, and "afterSteps" then follows the change.
func ReadChildren(text, queue string, cluster Cluster, name func(*api.SendRequest) string) ([]*api.SendRequest, []Problem) {
	r := &reader{cluster: cluster}
	if problem := r.readLines(text); problem != nil {
		return nil, []Problem{*problem}
	}
	renamed := map[string]string{}
	for _, task := range r.tasks {
		send := task.Send
		addQueue(send, queue)
		if err := CheckChild(send); err != nil && len(send.To) > 0 {
			r.report(task.Line, "%v", err)
		}
		step := name(send)
		renamed[send.Step] = cmp.Or(renamed[send.Step], step)
		send.Step = step
	}
	sends := make([]*api.SendRequest, len(r.tasks))
	for i, task := range r.tasks {
		sends[i] = task.Send
		for j, step := range task.Send.AfterSteps {
			task.Send.AfterSteps[j] = cmp.Or(renamed[step], step)
		}
	}
	if problems := r.check(); problems != nil {
		return nil, problems
	}
	return sends, nil
}

// CheckChild returns an error unless a child has exactly one recipient, and so one result.
func CheckChild(send *api.SendRequest) error {
	if len(send.To) != 1 || strings.HasPrefix(wire.Fold(send.To[0]), "group:") {
		return errors.New("a child goes to one agent or one queue; send a child to each")
	}
	return nil
}

// PrerequisitesFirst returns the sends in an order in which each comes after those that its "afterSteps" names.
func PrerequisitesFirst(sends []*api.SendRequest) (sorted []*api.SendRequest) {
	unvisited := map[string]*api.SendRequest{}
	for _, send := range sends {
		unvisited[send.Step] = send
	}
	var visit func(step string)
	visit = func(step string) {
		send := unvisited[step]
		if send == nil {
			return
		}
		delete(unvisited, step)
		for _, prerequisite := range send.AfterSteps {
			visit(prerequisite)
		}
		sorted = append(sorted, send)
	}
	for _, send := range sends {
		visit(send.Step)
	}
	return sorted
}
