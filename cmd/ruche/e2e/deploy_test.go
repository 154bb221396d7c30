//go:build system && unix

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/ruchehq/ruche/api"
)

func TestRestartingEveryWorkerTenTimesRunsNoTaskTwice(t *testing.T) {
	const workers, concurrency, deploys, backlog = 6, 4, 10, 200
	c := newLoneNode(t)
	planner, f := c.connect(c.addAgent("planner")), newFleet(c, workers, concurrency)
	sent := 0
	topUp := func() {
		var steps []*api.Step
		ready := must(planner.ListDeliveries(t.Context(), &api.ListDeliveriesRequest{Sent: true, Limit: backlog}))(t).Deliveries
		for range backlog - len(ready) {
			send := &api.SendRequest{To: []string{"queue:" + fleetJob}, Job: fleetJob, Step: strconv.Itoa(sent), MaxAttempts: 1}
			steps = append(steps, &api.Step{Step: &api.Step_Send{Send: send}})
			sent++
		}
		if len(steps) > 0 {
			must(planner.Commit(t.Context(), &api.CommitRequest{Steps: steps}))(t)
		}
	}
	operator := c.connect(c.operatorToken)
	isBusy := func(w *fleetWorker) bool {
		topUp()
		for _, lease := range must(operator.ListLeases(t.Context(), &api.ListLeasesRequest{}))(t).Leases {
			if strings.HasSuffix(lease.Instance, fmt.Sprint("/", w.cmd.Process.Pid)) {
				return lease.Work > 0
			}
		}
		return false
	}

	for range deploys {
		var stopping []*process
		for _, w := range f.workers {
			eventually(t, "a "+w.language+" worker is busy", func() bool { return isBusy(w) })
			w.signal(syscall.SIGTERM)
			stopping = append(stopping, w.process)
			// As in a rolling update, its successor starts while it drains.
			f.start(w)
		}
		for _, p := range stopping {
			p.exits(0, "")
		}
	}
	eventually(t, "the job settles", func() bool { return jobOf(t, planner).Settled })

	if counts := jobOf(t, planner).Counts; counts.Completed != uint64(sent) {
		t.Errorf("of %d tasks, the job has {%v}", sent, counts)
	}
	effects := map[string]int{}
	for line := range strings.Lines(string(must(os.ReadFile(filepath.Join(c.home, "journal")))(t))) {
		effects[strings.TrimSpace(line)]++
	}
	for step := range sent {
		if starts, ends := effects[fmt.Sprint("start ", step)], effects[fmt.Sprint("end ", step)]; starts != 1 || ends != 1 {
			t.Errorf("task %d started %d times, and ended %d times", step, starts, ends)
		}
	}
	t.Logf("%d tasks ran across %d restarts of workers in %v", sent, deploys*workers, f.languages())
}

func TestATaskThatCrashesItsWorkerTakesNoOtherWithIt(t *testing.T) {
	t.Parallel()
	u := newLoneNode(t).newUser(t)
	poison := u.submit(&api.SendRequest{Subject: "crash", MaxAttempts: 2})
	var healthy []uint64
	for range 7 {
		healthy = append(healthy, u.submit(&api.SendRequest{MaxAttempts: 2}))
	}
	// For two attempts all eight run together, and none can finish before the crash.
	const script = `case $RUCHE_ATTEMPT.$RUCHE_SUBJECT in
		[12].crash) until [ $(ls started.$RUCHE_ATTEMPT.* | wc -l) -eq 7 ]; do sleep 0.05; done;;
		[12].) : >started.$RUCHE_ATTEMPT.$RUCHE_DELIVERY_ID; sleep 60;;
		*.) exit;;
		esac; kill -KILL $WORKER; sleep 60`
	supervisor := fmt.Sprintf(`export WORKER=$$; exec ruche work --queue %s --concurrency 8 --ttl 2s -- sh -c "$0"`, u.name)
	for range 3 {
		if code := u.launch(u.program("sh", "-c", supervisor, script)).wait(); code != -1 {
			t.Fatalf("the worker exited with %d, and was to crash", code)
		}
	}
	u.launch(u.program("sh", "-c", supervisor, script))
	u.ends(poison, dead, "its lease expired")
	for _, task := range healthy {
		u.ends(task, completed, "")
	}
}
