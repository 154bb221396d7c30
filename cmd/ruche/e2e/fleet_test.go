//go:build system && unix

package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
)

const (
	fleetTasks     = 5000
	fleetWorkers   = 40
	fleetJob       = "fleet"
	poisonAttempts = 3
	// A worker is killed each time that this many more tasks have ended.
	killEvery = 125
)

// fleetTask is a line of the job's file.
type fleetTask struct {
	Step        string   `json:"step"`
	Subject     string   `json:"subject"`
	Body        string   `json:"body"`
	After       []string `json:"afterSteps,omitempty"`
	MaxAttempts uint32   `json:"maxAttempts"`
	Backoff     string   `json:"backoff"`
}

// fleetPlan makes every fifth task wait for two others. One in 250 is poison: it fails until it is mended.
func fleetPlan() []fleetTask {
	plan := make([]fleetTask, fleetTasks)
	for i := range plan {
		plan[i] = fleetTask{Step: strconv.Itoa(i), Subject: "plain", Body: fmt.Sprint("body ", i), MaxAttempts: 100, Backoff: "10ms"}
		switch {
		case i%250 == 7:
			plan[i].Subject, plan[i].MaxAttempts = "poison", poisonAttempts
		case i%5 == 0 && i > 5:
			plan[i].After = []string{strconv.Itoa(i - 3), strconv.Itoa(i / 2)}
		}
	}
	return plan
}

func TestAFleetFinishesItsJobWhileWorkersThePlannerAndTheLeaderAreKilled(t *testing.T) {
	c, plan := newCluster(t), fleetPlan()
	token := c.addAgent("planner")
	planner, operator := c.connect(token), c.connect(c.operatorToken)
	begun := must(planner.ListEvents(t.Context(), &api.ListEventsRequest{}))(t).Revision
	f := newFleet(c, fleetWorkers, 1)

	asPlanner := c.with("RUCHE_TOKEN=" + token)
	if code := asPlanner.launch(asPlanner.role("planner")).wait(); code != -1 {
		t.Fatalf("the first planner exited with %d, and was to be killed", code)
	}
	if sent := jobOf(t, planner).Counts.Total; sent < fleetTasks/2 || sent >= fleetTasks {
		t.Fatalf("the first planner sent %d tasks, want about half", sent)
	}
	var file strings.Builder
	for _, task := range plan {
		file.Write(append(must(json.Marshal(task))(t), '\n'))
	}
	must(0, os.WriteFile(filepath.Join(c.home, "job.jsonl"), []byte(file.String()), 0o600))(t)
	asPlanner.run("submit", "job.jsonl", "--job", fleetJob, "--queue", fleetJob)

	ended, cursor := map[string]*api.Delivery{}, uint64(0)
	follow := func(each func()) {
		for result, err := range planner.Results(t.Context(), &api.ListResultsRequest{Job: fleetJob, AfterRevision: cursor}) {
			d := must(result, err)(t).Delivery
			if ended[d.Step].GetState() == completed {
				t.Errorf("task %s ended again after it completed", d.Step)
			}
			ended[d.Step], cursor = d, result.Revision
			each()
		}
	}
	follow(func() {
		if len(ended)%killEvery == 0 {
			f.restart(rand.IntN(fleetWorkers))
		}
		if len(ended) == fleetTasks/2 {
			if jobOf(t, planner).Settled {
				t.Fatal("the job settled before the leader was killed")
			}
			leader, _, _ := c.leader()
			leader.kill()
			c.serve(leader)
		}
	})
	checkFirstPass(t, planner, plan, ended)

	must(0, os.WriteFile(filepath.Join(c.home, "mended"), nil, 0o600))(t)
	must(planner.Requeue(t.Context(), &api.RequeueRequest{Job: fleetJob}))(t)
	follow(func() {})
	if counts := jobOf(t, planner).Counts; counts.Total != fleetTasks || counts.Completed != fleetTasks {
		t.Errorf("the mended job has {%v}", counts)
	}
	checkResults(t, plan, ended, f.languages())
	checkEvents(t, operator, begun, plan, ended)
	checkJournal(t, string(must(os.ReadFile(filepath.Join(c.home, "journal")))(t)), plan)
}

func jobOf(t *testing.T, planner *client.Client) *api.Job {
	t.Helper()
	return must(planner.GetJob(t.Context(), &api.GetJobRequest{Job: fleetJob}))(t).Job
}

// checkFirstPass demands that poison is dead with its history, that what waits for it has not ended, and that all else is done.
func checkFirstPass(t *testing.T, planner *client.Client, plan []fleetTask, ended map[string]*api.Delivery) {
	t.Helper()
	for _, task := range plan {
		want := completed
		if task.Subject == "poison" {
			want = dead
		} else if slices.ContainsFunc(task.After, func(step string) bool { return ended[step].GetState() != completed }) {
			want = api.DeliveryState_DELIVERY_STATE_UNSPECIFIED
		}
		if got := ended[task.Step].GetState(); got != want {
			t.Fatalf("task %s ended as %v, want %v", task.Step, got, want)
		}
		if want == dead {
			kept := must(planner.GetMessage(t.Context(), &api.GetMessageRequest{MessageId: ended[task.Step].MessageId}))(t)
			if kept.Message.Body != task.Body || len(kept.Deliveries[0].History) < poisonAttempts {
				t.Errorf("dead task %s is kept as {%v}", task.Step, kept)
			}
		}
	}
}

// checkResults demands that each result came from the attempt that completed, and that each language did some.
func checkResults(t *testing.T, plan []fleetTask, ended map[string]*api.Delivery, languages []string) {
	t.Helper()
	done, retried := map[string]int{}, 0
	for _, task := range plan {
		d := ended[task.Step]
		language, _, _ := strings.Cut(strings.TrimPrefix(d.GetHolder(), "w-"), "-")
		if want := fmt.Sprintf("%s by %s under %d", task.Body, language, d.GetFence()); d.GetResult() != want {
			t.Fatalf("task %s has the result %q, want %q", task.Step, d.GetResult(), want)
		}
		if done[language]++; task.Subject != "poison" && d.Attempt > 1 {
			retried++
		}
	}
	t.Logf("completed by %v; %d tasks lost a worker", done, retried)
	if !slices.Equal(slices.Sorted(maps.Keys(done)), languages) || retried == 0 {
		t.Errorf("want work by each of %v, and a kill that cost an attempt", languages)
	}
}

// checkEvents demands, of the cluster's own record, one completion for each task and no acceptance before its prerequisites'.
func checkEvents(t *testing.T, operator *client.Client, after uint64, plan []fleetTask, ended map[string]*api.Delivery) {
	t.Helper()
	tasks, completions := map[uint64]fleetTask{}, map[string]int{}
	for _, task := range plan {
		tasks[ended[task.Step].Id] = task
	}
	for {
		page := must(operator.ListEvents(t.Context(), &api.ListEventsRequest{AfterRevision: &after}))(t)
		if after = page.Revision; len(page.Events) == 0 {
			break
		}
		for _, event := range page.Events {
			task := tasks[event.DeliveryId]
			if event.State == completed {
				completions[task.Step]++
			}
			early := slices.ContainsFunc(task.After, func(step string) bool { return completions[step] == 0 })
			if event.State == api.DeliveryState_DELIVERY_STATE_ACCEPTED && early {
				t.Errorf("task %s was accepted before %v completed", task.Step, task.After)
			}
		}
	}
	for _, task := range plan {
		if completions[task.Step] != 1 {
			t.Errorf("task %s completed %d times", task.Step, completions[task.Step])
		}
	}
}

// checkJournal demands the same order of what the workers themselves wrote down.
func checkJournal(t *testing.T, journal string, plan []fleetTask) {
	t.Helper()
	done := map[string]bool{}
	for line := range strings.Lines(journal) {
		what, step, _ := strings.Cut(strings.TrimSpace(line), " ")
		if what == "end" {
			done[step] = true
		} else if after := plan[must(strconv.Atoi(step))(t)].After; slices.ContainsFunc(after, func(s string) bool { return !done[s] }) {
			t.Errorf("task %s started before %v ended", step, after)
		}
	}
	if len(done) != len(plan) {
		t.Errorf("the workers did %d tasks of %d", len(done), len(plan))
	}
}
