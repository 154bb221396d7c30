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
	lines, problem := splitLines(text)
	if problem != nil {
		return nil, []Problem{*problem}
	}
	r := &reader{cluster: cluster, names: stepNames{}}
	for i, line := range lines {
		if line != "" {
			r.readLine(i+1, line, queue)
		}
	}
	recipients := newRecipients(cluster)
	for _, task := range r.tasks {
		r.checkDurations(task)
		// The cluster does not check the size or the recipients of a step that it already has.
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

// reader collects tasks and problems.
type reader struct {
	cluster  Cluster
	names    stepNames
	tasks    []Task
	problems []Problem
	// invalid holds the lines that could not be decoded. A step that seems to be missing may be on one of them.
	invalid []string
}

func (r *reader) report(line int, format string, args ...any) {
	r.problems = append(r.problems, Problem{Line: line, Cause: fmt.Sprintf(format, args...)})
}

func (r *reader) readLine(number int, text, queue string) {
	send, err := parseLine(text)
	if err != nil {
		r.report(number, "%v", err)
		r.invalid = append(r.invalid, text)
		return
	}
	if send.Step == "" {
		send.Step = r.names.derive(send)
	}
	if len(send.To) == 0 && queue != "" {
		send.To = []string{queueAddress(queue)}
	}
	r.tasks = append(r.tasks, Task{Line: number, Send: send})
}

func queueAddress(queue string) string {
	return "queue:" + strings.TrimPrefix(wire.Fold(queue), "queue:")
}
