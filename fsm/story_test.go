package fsm

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
)

var rewrite = flag.Bool("rewrite", false, "rewrite the expected output of the stories")

// TestStories runs testdata/scenarios. Indented lines are the expected output.
func TestStories(t *testing.T) {
	paths, err := filepath.Glob("../testdata/scenarios/*.txt")
	if err != nil || len(paths) == 0 {
		t.Fatalf("found no stories: %v", err)
	}
	for _, path := range paths {
		t.Run(strings.TrimSuffix(filepath.Base(path), ".txt"), func(t *testing.T) {
			data, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			want := strings.Split(string(data), "\n")
			got := runStory(t, want)
			if *rewrite {
				if err := os.WriteFile(path, []byte(strings.Join(got, "\n")), 0o644); err != nil {
					t.Fatal(err)
				}
				return
			}
			for i := range min(len(got), len(want)) {
				if got[i] != want[i] {
					t.Fatalf("%s:%d\n got: %s\nwant: %s\nRun with -rewrite, and read the diff.", path, i+1, got[i], want[i])
				}
			}
			if len(got) != len(want) {
				t.Fatalf("%s has %d lines, and its run has %d", path, len(want), len(got))
			}
		})
	}
}

// runStory returns a story's lines with the output that they really give.
func runStory(t *testing.T, lines []string) (told []string) {
	if !strings.HasPrefix(lines[0], "# ") {
		t.Fatal("a story opens with a comment that states the property under test")
	}
	s := &story{world: newWorld(t)}
	for _, text := range lines {
		if strings.HasPrefix(text, " ") {
			continue
		}
		told = append(told, text)
		if text == "" || text[0] == '#' {
			continue
		}
		for _, output := range append(s.step(text), s.woken()...) {
			told = append(told, "  "+output)
		}
		s.renewTwin()
	}
	return told
}

type story struct {
	*world
	waiters []waiter
}

type waiter struct {
	who    string
	topics []Topic
}

func (s *story) step(text string) []string {
	word, rest, _ := strings.Cut(text, " ")
	switch word {
	case "agents":
		names, settings, _ := strings.Cut(rest, " with ")
		s.addAgents(settings, strings.Fields(names)...)
	case "advance":
		s.advance(s.duration(rest))
	case "wall":
		s.wall = s.wall.Add(s.duration(rest))
		s.advance(0)
	case "outage":
		s.wall = s.wall.Add(s.duration(rest))
		s.beginEpoch("n1")
	case "release1":
		s.world = newWorldAt(s.t, 1)
	case "epoch":
		s.beginEpoch(cmp.Or(rest, "n1"))
		return []string{fmt.Sprintf("epoch=%d coordinator=%s", s.m.Header().Epoch, s.m.Header().Coordinator)}
	case "restart":
		s.m = restored(s.t, s.m)
	case "plan":
		waiting := s.m.Unplanned(10)
		for _, schedule := range waiting {
			s.must(fmt.Sprintf("node:n1 PlanSchedule plan=%d nextMs=%d", schedule.Plan, schedule.After.Add(s.duration(rest)).UnixMilli()))
		}
		return []string{fmt.Sprint("planned ", len(waiting))}
	case "label":
		s.labels[rest] = s.m.Header().Revision
	case "timers":
		if next := s.nextTimer(); next != Never {
			return []string{"next in " + next.String()}
		}
		return []string{"none"}
	case "screen":
		return s.screen(s.parse(rest))
	case "timeout":
		l := s.parse(rest)
		l.final = true
		return s.call(l)
	case "entry":
		var proposedIn, storedUnder uint64
		terms, call, _ := strings.Cut(rest, ": ")
		if _, err := fmt.Sscanf(terms, "of epoch %d in term %d", &proposedIn, &storedUnder); err != nil {
			s.t.Fatalf("%s: %v", text, err)
		}
		l := s.parse(call)
		l.proposedIn, l.storedUnder = proposedIn, storedUnder
		return s.call(l)
	case "quietly":
		s.must(rest)
	default:
		return s.call(s.parse(text))
	}
	return nil
}

func (s *story) duration(text string) time.Duration {
	duration, err := time.ParseDuration(text)
	if err != nil {
		s.t.Fatalf("%v", err)
	}
	return duration
}

func (s *story) call(l line) []string {
	result := s.run(l)
	if result.WaitOn != nil {
		s.waiters = append(s.waiters, waiter{l.caller + " " + l.operation, result.WaitOn})
	}
	return s.render(l, result)
}

func (s *story) screen(l line) []string {
	r, err := l.prepare()
	if err == nil {
		err = s.m.CheckStaleEpoch(r)
		if err == nil {
			return []string{"forwarded"}
		}
	}
	return s.render(l, Result{Err: err})
}

// woken reports each waiter that the last step would have woken, and forgets it.
func (s *story) woken() (lines []string) {
	served := map[Topic]int{}
	s.waiters = slices.DeleteFunc(s.waiters, func(w waiter) bool {
		wakes := slices.ContainsFunc(w.topics, func(topic Topic) bool {
			supply, rationed := s.m.WakeLimit(topic)
			served[topic]++
			return slices.Contains(s.changed, topic) && (!rationed || served[topic] <= supply)
		})
		if wakes {
			lines = append(lines, "wakes "+w.who)
		}
		return wakes
	})
	s.changed = nil
	return lines
}

func (w *world) run(l line) Result {
	w.t.Helper()
	result := w.send(l.attempt)
	for _, bind := range l.binds {
		w.bind(bind[0], bind[1], answerOf(l.operation, result))
	}
	return result
}

// try makes a call that is written as in a story.
func (w *world) try(text string) Result {
	w.t.Helper()
	return w.run(w.parse(text))
}

// must makes a call that has to succeed, and returns its reply.
func (w *world) must(text string) proto.Message {
	w.t.Helper()
	l := w.parse(text)
	result := w.run(l)
	if result.Err != nil {
		w.t.Fatalf("%.200s: %v", text, result.Err)
	}
	return answerOf(l.operation, result)
}

// addAgents takes NAME or SWARM/NAME, which is also the agent's token.
func (w *world) addAgents(settings string, callers ...string) {
	w.t.Helper()
	for _, caller := range callers {
		swarm, name, ok := strings.Cut(caller, "/")
		if !ok {
			swarm, name = "", caller
		}
		w.must(fmt.Sprintf("operator AddAgent swarm=%s name=%s tokenHash=#%s %s", strconv.Quote(swarm), name, caller, settings))
	}
}
