// Package jobfile reads a job's tasks from JSON Lines, and validates them all before any is sent.
// It touches no file and no network: the caller passes in what it needs to know of the cluster.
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
}

// Problem is one reason to send nothing.
type Problem struct {
	Line  int
	Cause string
	// Forbidden is set if the line is valid, and the sender lacks a grant for it.
	Forbidden bool
}

// Read returns a file's tasks in the order written, or else its problems, by line.
// A task that names no recipient goes to queue, if that is not empty.
func Read(text, queue string, cluster Cluster) ([]Task, []Problem) {
	r, names := &reader{cluster: cluster}, stepNames{}
	if problem := r.readLines(text); problem != nil {
		return nil, []Problem{*problem}
	}
	for _, task := range r.tasks {
		if task.Send.Step == "" {
			task.Send.Step = names.derive(task.Send)
		}
		addQueue(task.Send, queue)
	}
	if problems := r.check(); problems != nil {
		return nil, problems
	}
	return r.tasks, nil
}

// Check returns the problems of tasks that have been changed since [Read] returned them.
func Check(tasks []Task, cluster Cluster) []Problem {
	return (&reader{cluster: cluster, tasks: tasks}).check()
}

// check returns all the problems, by line.
func (r *reader) check() []Problem {
	recipients := newRecipients(r.cluster)
	for _, task := range r.tasks {
		r.checkDurations(task)
		// The cluster does not check the size or the recipients of a step that it already has.
		if !r.cluster.Steps[task.Send.Step] {
			r.checkStart(task)
			r.checkSizes(task)
			r.checkRecipients(task, recipients)
		}
	}
	r.checkOrder()
	slices.SortStableFunc(r.problems, func(a, b Problem) int { return cmp.Compare(a.Line, b.Line) })
	return r.problems
}

// reader collects tasks and problems.
type reader struct {
	cluster  Cluster
	tasks    []Task
	problems []Problem
	// invalid holds the lines that could not be decoded. A step that seems to be missing may be on one of them.
	invalid []string
}

func (r *reader) report(line int, format string, args ...any) {
	r.problems = append(r.problems, Problem{Line: line, Cause: fmt.Sprintf(format, args...)})
}

// readLines decodes each line. It returns a problem only if the whole file is at fault.
func (r *reader) readLines(text string) *Problem {
	lines, problem := splitLines(text)
	for i, line := range lines {
		if line == "" {
			continue
		}
		send, err := parseLine(line)
		if err != nil {
			r.report(i+1, "%v", err)
			r.invalid = append(r.invalid, line)
			continue
		}
		r.tasks = append(r.tasks, Task{Line: i + 1, Send: send})
	}
	return problem
}

// addQueue sends a task that names no recipient to the queue, if there is one.
func addQueue(send *api.SendRequest, queue string) {
	if len(send.To) == 0 && queue != "" {
		send.To = []string{queueAddress(queue)}
	}
}

func queueAddress(queue string) string {
	return "queue:" + strings.TrimPrefix(wire.Fold(queue), "queue:")
}
