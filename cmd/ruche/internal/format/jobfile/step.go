package jobfile

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/spelling"
)

const jsonType = "application/json"

// stepNames counts the lines that have had each derived name.
type stepNames map[string]int

// derive names a step by a hash of its fields, so spacing and field order do not matter.
// If the hashed form changed, a rerun after an upgrade would send every task again.
func (names stepNames) derive(send *api.SendRequest) string {
	body := []byte(send.Body)
	if compact := new(bytes.Buffer); send.ContentType == jsonType && json.Compact(compact, body) == nil {
		body = compact.Bytes()
	}
	hash := sha256.New()
	texts := func(items ...string) {
		for _, item := range items {
			fmt.Fprintf(hash, "%d:%s", len(item), item)
		}
		fmt.Fprint(hash, ";")
	}
	texts(send.To...)
	texts(send.AfterSteps...)
	texts(send.Subject, string(body), send.ContentType)
	fmt.Fprintf(hash, "%d;%d", send.Priority, send.MaxAttempts)
	for _, d := range []*durationpb.Duration{send.Delay, send.ExpiresIn, send.Backoff, send.MaxBackoff, send.AttemptTimeout} {
		fmt.Fprintf(hash, ";%d", d.AsDuration())
	}
	// These fields count only on a line that has one, which keeps the name of every other line. Headers never count.
	if send.FairnessKey != "" || send.Cost != 0 || send.RunTime != nil || send.AfterPolicy != 0 || send.WithInputs {
		texts(send.FairnessKey)
		fmt.Fprintf(hash, "%d;%d;%d;%t", send.Cost, send.RunTime.AsTime().UnixMilli(), send.AfterPolicy, send.WithInputs)
	}
	name := fmt.Sprintf("task-%x", hash.Sum(nil)[:8])
	names[name]++
	if names[name] > 1 {
		return fmt.Sprintf("%s-%d", name, names[name])
	}
	return name
}

// checkOrder finds repeated steps, missing prerequisites, and cycles.
func (r *reader) checkOrder() {
	index := map[string]int{}
	for i, task := range r.tasks {
		if first, repeated := index[task.Send.Step]; repeated {
			r.report(task.Line, "step %s is already on line %d; give each a name of its own",
				refuse.Quote(task.Send.Step), r.tasks[first].Line)
		} else {
			index[task.Send.Step] = i
		}
	}
	r.checkPrerequisites(index)
	r.checkCycles(index)
}

func (r *reader) checkPrerequisites(index map[string]int) {
	// Each suggestion reads every name, so only the first few problems get one.
	suggestions := 20
	known := slices.Concat(slices.Sorted(maps.Keys(index)), slices.Sorted(maps.Keys(r.cluster.Steps)))
	for _, task := range r.tasks {
		for _, step := range task.Send.AfterSteps {
			if _, listed := index[step]; listed || r.cluster.Steps[step] || r.cluster.Steps[task.Send.Step] || r.mayBeOnInvalidLine(step) {
				continue
			}
			advice := ""
			if suggestions > 0 {
				suggestions--
				advice = suggestion(spelling.Nearest(step, known))
			}
			r.report(task.Line, `"afterSteps" names step %s, which is neither in the file nor already in the job%s`,
				refuse.Quote(step), advice)
		}
	}
}

func (r *reader) mayBeOnInvalidLine(step string) bool {
	// Past this many invalid lines, missing steps are not worth the search.
	const most = 100
	return len(r.invalid) > most || slices.ContainsFunc(r.invalid, func(line string) bool { return strings.Contains(line, step) })
}

func (r *reader) checkCycles(index map[string]int) {
	// This is a depth-first search. A task's depth is 0 until it is visited, then its position on the path, and -1 once it is done.
	depth := make([]int, len(r.tasks))
	var path []int
	var visit func(i int)
	visit = func(i int) {
		path = append(path, i)
		depth[i] = len(path)
		for _, step := range r.tasks[i].Send.AfterSteps {
			switch j, listed := index[step]; {
			case listed && depth[j] == 0:
				visit(j)
			case listed && depth[j] > 0:
				r.reportCycle(path[depth[j]-1:])
			}
		}
		path, depth[i] = path[:len(path)-1], -1
	}
	for i := range r.tasks {
		if depth[i] == 0 {
			visit(i)
		}
	}
}

func (r *reader) reportCycle(members []int) {
	const most = 8
	var steps []string
	for _, i := range members[:min(len(members), most)] {
		steps = append(steps, fmt.Sprintf("%s (line %d)", refuse.Quote(r.tasks[i].Send.Step), r.tasks[i].Line))
	}
	if len(members) > most {
		steps = append(steps, fmt.Sprintf("%d more", len(members)-most))
	}
	first := r.tasks[members[0]]
	r.report(first.Line, "steps wait in a circle, so none could start: %s after %s",
		strings.Join(steps, " after "), refuse.Quote(first.Send.Step))
}
