// Package jobfile reads a job's tasks from JSON Lines, and finds what is wrong
// with them before any is sent. It touches no file and no network: what it must
// know of the cluster is handed to it.
package jobfile

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/wire"
)

// Task is one line of the file.
type Task struct {
	// Line counts from 1.
	Line int
	// Send has its step, and no job.
	Send *api.SendRequest
	// partial is set if some field could not be read, so that its absence is not reported too.
	partial bool
}

// Problem is one reason to send nothing.
type Problem struct {
	Line  int
	Cause string
	// Forbidden is set if the line is sound, and the sender lacks a grant for it.
	Forbidden bool
}

// Read returns a file's tasks in the order written, or else every problem that it finds, by line.
// A task that names no recipient goes to queue, if that is not empty.
func Read(text, queue string, cluster Cluster) ([]Task, []Problem) {
	lines, problem := split(text)
	if problem != nil {
		return nil, []Problem{*problem}
	}
	r := &reader{cluster: cluster, names: stepNames{}}
	for i, line := range lines {
		if line != "" {
			r.line(i+1, line, queue)
		}
	}
	recipients := newRecipients(cluster)
	for _, task := range r.tasks {
		r.checkTimes(task)
		// The cluster answers a step that it has without looking at its size or recipients again.
		if !cluster.Steps[task.Send.Step] {
			r.checkSizes(task)
			r.checkRecipients(task, recipients)
		}
	}
	r.checkOrder()
	if len(r.problems) > 0 {
		slices.SortStableFunc(r.problems, func(a, b Problem) int { return cmp.Compare(a.Line, b.Line) })
		return nil, r.problems
	}
	return r.tasks, nil
}

// reader is what has been read so far.
type reader struct {
	cluster  Cluster
	names    stepNames
	tasks    []Task
	problems []Problem
	// unread holds the lines that are no JSON object. Steps that seem to be missing may be there.
	unread []string
}

func (r *reader) fault(line int, format string, args ...any) {
	r.problems = append(r.problems, Problem{Line: line, Cause: fmt.Sprintf(format, args...)})
}

func (r *reader) line(number int, text, queue string) {
	members, err := parseObject(text)
	if err != nil {
		r.fault(number, "%v", err)
		r.unread = append(r.unread, text)
		return
	}
	send, faults := sendOf(members)
	for _, err := range faults {
		r.fault(number, "%v", err)
	}
	task := Task{Line: number, Send: send, partial: len(faults) > 0}
	if send.Step == "" {
		send.Step = r.names.derive(send)
	}
	if len(send.To) == 0 && queue != "" && !task.partial {
		send.To = []string{queueAddress(queue)}
	}
	r.tasks = append(r.tasks, task)
}

func queueAddress(queue string) string {
	return "queue:" + strings.TrimPrefix(wire.Fold(queue), "queue:")
}
