//go:build system && unix

package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
)

func TestWork(t *testing.T) {
	t.Parallel()
	newLoneNode(t).share(map[string]func(*testing.T, *user){
		"the exit code is the outcome":           exitCodeIsOutcome,
		"task text stays text":                   taskTextStaysText,
		"a checkpoint reaches the next attempt":  checkpointReachesNextAttempt,
		"any checkpoint leaves a task runnable":  anyCheckpointRuns,
		"tasks run at once, from the inbox":      tasksRunAtOnce,
		"SIGTERM lets a program finish":          sigtermDrains,
		"the grace ends with a hand-back":        sigtermHandsBack,
		"a second signal stops at once":          secondSignalStops,
		"SIGTERM to all completes nothing":       sigtermToEveryProcess,
		"a program can hand back for longer":     programHandsBackForLonger,
		"an unrecorded result is saved":          unrecordedResultIsSaved,
		"cancellation and timeouts stop a group": cancellationAndTimeoutStop,
		"what cannot run costs no attempt":       unrunnableCostsNothing,
	})
}

var soon = durationpb.New(time.Millisecond)

func exitCodeIsOutcome(t *testing.T, u *user) {
	worker := u.work(`case $RUCHE_SUBJECT in
		unread) printf ' two\n\n';;
		fail) printf 'no such\nrepository' >&2; exit 65;;
		retry) echo flaky >&2; exit 1;;
		signal) kill -KILL $$;;
		later) [ -e asked ] || { : >asked; exit 75; };;
		binary) printf 'caf\351';;
		large) head -c 3000000 /dev/zero | tr '\0' x;;
		noisy) head -c 3000000 /dev/zero; exit 1;;
		endless) yes;;
		esac`, "--json", "--concurrency", "2")
	cases := []struct {
		subject string
		state   api.DeliveryState
		result  string
		tries   int
	}{
		{"unread", completed, " two\n\n", 1},
		{"fail", failed, "exit code 65\nno such\nrepository", 1},
		{"retry", dead, "exit code 1\nflaky", 2},
		{"signal", dead, "signal 9", 2},
		{"later", completed, "", 2},
		{"binary", completed, "The output is too large for a result, or is not text. Its 4 bytes are in the attachment stdout.", 1},
		{"large", completed, "The output is too large for a result, or is not text. Its 3000000 bytes are in the attachment stdout.", 1},
		{"noisy", dead, "exit code 1", 2},
		{"endless", dead, "over the limit of 1048576 bytes", 1},
	}
	for _, c := range cases {
		task := &api.SendRequest{Subject: c.subject, Body: strings.Repeat("x", 200_000), MaxAttempts: 2, Backoff: soon}
		if c.subject == "later" {
			task.MaxAttempts = 1
		}
		if d := u.ends(u.submit(task), c.state, c.result); c.state == completed && d.Result != c.result {
			t.Errorf("%s gave the result %q", c.subject, d.Result)
		}
	}
	worker.signal(syscall.SIGTERM)
	worker.exits(0, "no such\nrepository\n")
	logged := map[string]int{}
	for line := range strings.Lines(worker.stderr()) {
		var entry struct{ Subject string }
		if json.Unmarshal([]byte(line), &entry) == nil {
			logged[entry.Subject]++
		}
	}
	for _, c := range cases {
		if logged[c.subject] != c.tries {
			t.Errorf("%s has %d lines in the log, want %d", c.subject, logged[c.subject], c.tries)
		}
	}
}

func taskTextStaysText(t *testing.T, u *user) {
	const text = "$(touch ran) `touch ran`; touch ran '\" \x1b[2J\nruche: forged"
	u.shell = u.with("RUCHE_ENROLMENT_TOKEN=", "RUCHE_STEP=stale")
	worker := u.work(`printf '%s|' "$RUCHE_SUBJECT" "$RUCHE_QUEUE" "$RUCHE_JOB" "$RUCHE_STEP" "${RUCHE_ENROLMENT_TOKEN-unset}" \
		"$RUCHE_MESSAGE_ID $RUCHE_DELIVERY_ID $RUCHE_ATTEMPT $RUCHE_FENCE $RUCHE_LEASE_ID"; cat`)
	d := u.ends(u.submit(&api.SendRequest{Subject: text + "\x00", Body: text + "\x00", Job: "job"}), completed, "")
	want := fmt.Sprintf("%s\uFFFD|%s|job||unset|%d %d 1 %d %d|%[1]s\x00", text, u.name, d.MessageId, d.Id, d.Fence, d.LeaseId)
	if d.Result != want || u.has("ran") {
		t.Errorf("the program saw %q, want %q", d.Result, want)
	}
	if log := worker.stderr(); strings.Count(log, "\n") != 1 || strings.ContainsAny(log, "\x1b\x00") {
		t.Errorf("the log is %q, want one plain line", log)
	}
}

func checkpointReachesNextAttempt(_ *testing.T, u *user) {
	// The program must act as the agent that the flag names, whatever the environment said.
	token := strings.TrimPrefix(u.env[slices.IndexFunc(u.env, func(v string) bool { return strings.HasPrefix(v, "RUCHE_TOKEN=") })], "RUCHE_TOKEN=")
	must(0, os.WriteFile(filepath.Join(u.home, "token"), []byte(token), 0o600))(u.t)
	u.shell = u.with("RUCHE_TOKEN=wrong", "RUCHE_AS=nobody")
	u.work(`[ "$RUCHE_ATTEMPT" = 3 ] && { echo "$RUCHE_CHECKPOINT"; exit; }
		ruche progress "$RUCHE_DELIVERY_ID" --fence "$RUCHE_FENCE" --checkpoint "$RUCHE_CHECKPOINT<$RUCHE_ATTEMPT>" || exit 65
		exit 1`, "--token-file", "token")
	u.ends(u.submit(&api.SendRequest{Backoff: soon}), completed, "<1><2>\n")
}

func anyCheckpointRuns(t *testing.T, u *user) {
	ctx, saved := t.Context(), map[uint64]string{}
	for _, checkpoint := range []string{strings.Repeat("é", 250_000), "a\x00b"} {
		saved[u.submit(&api.SendRequest{})] = checkpoint
	}
	for _, d := range must(u.Take(ctx, &api.TakeRequest{Queue: u.name, Limit: 2}))(t).Deliveries {
		must(u.Progress(ctx, &api.ProgressRequest{DeliveryId: d.Id, Fence: d.Fence, Checkpoint: new(saved[d.MessageId])}))(t)
		must(u.Finish(ctx, &api.FinishRequest{DeliveryId: d.Id, Fence: d.Fence, Outcome: api.Outcome_OUTCOME_HANDED_BACK}))(t)
	}
	u.work(`printf %s "${RUCHE_CHECKPOINT-unset:}"; cat "$RUCHE_CHECKPOINT_FILE"`)
	for message, checkpoint := range saved {
		u.ends(message, completed, "unset:"+checkpoint)
	}
	if left := must(filepath.Glob(filepath.Join(u.home, "ruche-*")))(t); len(left) > 0 {
		t.Errorf("%v is left behind", left)
	}
}

func tasksRunAtOnce(t *testing.T, u *user) {
	var tasks []uint64
	for _, name := range []string{"a", "b", "c", "d"} {
		tasks = append(tasks, u.submit(&api.SendRequest{To: []string{u.name}, Subject: name}))
	}
	u.start("work", "--concurrency", "3", "--", "sh", "-c", `: >$RUCHE_SUBJECT; `+until("go"))
	eventually(t, "three tasks run", func() bool { return u.has("a") && u.has("b") && u.has("c") })
	if d := u.delivery(tasks[3]); d.Fence != 0 {
		t.Errorf("a fourth task was taken: %v", d)
	}
	u.letGo()
	for _, task := range tasks {
		u.ends(task, completed, "")
	}
}

func sigtermDrains(t *testing.T, u *user) {
	task := u.submit(&api.SendRequest{})
	worker := u.work(`: >started; `+until("go")+`echo done`, "--concurrency", "2")
	u.awaitFile("started")
	worker.signal(syscall.SIGTERM)
	worker.awaitStderr("waiting up to 25s for 1 task to finish")
	u.letGo()
	worker.exits(0, "completed")
	if d := u.ends(task, completed, "done"); d.Attempt != 1 {
		t.Errorf("the task ran again: %v", d)
	}
}

func secondSignalStops(t *testing.T, u *user) {
	g := u.newGrandchild("g")
	task := u.submit(&api.SendRequest{MaxAttempts: 1})
	worker := u.work(g.script()+`wait`, "--grace", "1h")
	g.awaitBirth()
	worker.signal(syscall.SIGTERM)
	worker.awaitStderr("a second signal")
	worker.signal(syscall.SIGINT)
	worker.exits(0, "stopped: the worker is stopping")
	if g.alive() {
		t.Error("the grandchild outlived the worker")
	}
	u.wantHandedBack(task)
}

// sigtermToEveryProcess stops a worker as systemd does by default.
func sigtermToEveryProcess(t *testing.T, u *user) {
	task := u.submit(&api.SendRequest{MaxAttempts: 1})
	worker := u.work(`trap 'echo half done; exit 0' TERM; echo $PPID $$ >new; mv new pids; ` + until("go"))
	u.awaitFile("pids")
	worker.signal(syscall.SIGTERM)
	for _, pid := range strings.Fields(string(must(os.ReadFile(filepath.Join(u.home, "pids")))(t))) {
		must(0, syscall.Kill(must(strconv.Atoi(pid))(t), syscall.SIGTERM))(t)
	}
	worker.exits(0, "KillMode=mixed")
	u.wantHandedBack(task)
	u.wantKeptForReview(task, "half done\n")
}

func (u *user) wantHandedBack(task uint64) {
	u.t.Helper()
	if taken := must(u.Take(u.t.Context(), &api.TakeRequest{Queue: u.name}))(u.t).Deliveries; len(taken) != 1 {
		u.t.Errorf("the task's only attempt is gone: %v", u.delivery(task))
	}
}

func (u *user) wantKeptForReview(task uint64, output string) {
	u.t.Helper()
	id := u.delivery(task).Id
	for _, conflict := range must(u.operator.ListConflicts(u.t.Context(), &api.ListConflictsRequest{}))(u.t).Conflicts {
		if conflict.DeliveryId == id && conflict.Proposed == output {
			return
		}
	}
	u.t.Errorf("no conflict keeps the output %q", output)
}

func programHandsBackForLonger(t *testing.T, u *user) {
	task := u.submit(&api.SendRequest{MaxAttempts: 1})
	u.work(`[ "$RUCHE_SUBJECT" ] && exit
		ruche finish "$RUCHE_DELIVERY_ID" --fence "$RUCHE_FENCE" --hand-back --retry-after 1h --result "status 429"; exit 75`)
	u.ends(u.submit(&api.SendRequest{Subject: "next"}), completed, "")
	if d := u.delivery(task); d.AvailableIn.AsDuration() < 50*time.Minute || len(d.History) != 1 || !strings.Contains(d.History[0].Cause, "429") {
		t.Errorf("the task is %v", d)
	}
}

func unrecordedResultIsSaved(t *testing.T, u *user) {
	u.submit(&api.SendRequest{})
	worker := u.work(`trap '' TERM; : >started; `+until("go")+`echo paid for`, "--ttl", "1h")
	u.awaitFile("started")
	must(u.operator.RevokeAgent(t.Context(), &api.RevokeAgentRequest{Name: u.name}))(t)
	u.letGo()
	u.wantSaved(worker, "paid for\n")
}

func TestASecondSignalInAnOutageSavesTheResult(t *testing.T) {
	t.Parallel()
	c := newLoneNode(t)
	u := c.newUser(t)
	u.submit(&api.SendRequest{})
	worker := u.work(`: >started; `+until("go")+`echo paid for`, "--ttl", "1h", "--grace", "1h")
	u.awaitFile("started")
	c.nodes[0].kill()
	worker.signal(syscall.SIGTERM)
	worker.awaitStderr("a second signal")
	u.letGo()
	worker.awaitStderr("completed")
	worker.signal(syscall.SIGTERM)
	u.wantSaved(worker, "paid for\n")
}

func TestTheOutputOfAProgramThatIsStoppedInAnOutageIsSaved(t *testing.T) {
	t.Parallel()
	c := newLoneNode(t)
	u := c.newUser(t)
	u.submit(&api.SendRequest{})
	worker := u.work(`trap 'echo half done; exit 0' TERM; : >started; `+until("go"), "--ttl", "1h", "--grace", "2s")
	u.awaitFile("started")
	c.nodes[0].kill()
	worker.signal(syscall.SIGTERM)
	u.wantSaved(worker, "half done\n")
}

// wantSaved waits for a worker to exit, and checks that it left a result in a file that its log names.
func (u *user) wantSaved(worker *process, result string) {
	u.t.Helper()
	worker.wait()
	saved := must(filepath.Glob(filepath.Join(u.home, "ruche-result-*")))(u.t)
	if len(saved) != 1 || string(must(os.ReadFile(saved[0]))(u.t)) != result || !strings.Contains(worker.stderr(), saved[0]) {
		u.t.Errorf("it saved %v, and said: %s", saved, worker.stderr())
	}
}

func sigtermHandsBack(t *testing.T, u *user) {
	g := u.newGrandchild("g")
	task := u.submit(&api.SendRequest{MaxAttempts: 1})
	worker := u.work(`trap 'echo half done; exit 0' TERM; `+g.script()+`wait`, "--grace", "1s")
	g.awaitBirth()
	worker.signal(syscall.SIGTERM)
	if worker.exits(0, "stopped: the worker is stopping"); g.alive() {
		t.Error("the grandchild outlived the worker")
	}
	u.wantHandedBack(task)
	u.wantKeptForReview(task, "half done\n")
}

func cancellationAndTimeoutStop(t *testing.T, u *user) {
	cancelled, timedOut := u.newGrandchild("cancelled"), u.newGrandchild("timedOut")
	worker := u.work(`case $RUCHE_SUBJECT in cancel) `+cancelled.script()+`;; slow) `+timedOut.script()+`;; esac; wait`,
		"--ttl", "6s", "--grace", "100ms")
	task := u.submit(&api.SendRequest{Subject: "cancel"})
	cancelled.awaitBirth()
	must(u.Cancel(t.Context(), &api.CancelRequest{MessageId: task, Reason: "plans changed"}))(t)
	worker.awaitStderr("plans changed")
	if !strings.Contains(worker.stderr(), "s: stopped: ") {
		t.Errorf("cancelled work is not logged as stopped: %s", worker.stderr())
	}
	slow := u.submit(&api.SendRequest{Subject: "slow", MaxAttempts: 1, AttemptTimeout: durationpb.New(2 * time.Second)})
	worker.awaitStderr("(slow)")
	if cancelled.alive() || timedOut.alive() {
		t.Error("a grandchild outlived its attempt")
	}
	u.ends(slow, dead, "")
	u.ends(u.submit(&api.SendRequest{}), completed, "")
}

func unrunnableCostsNothing(t *testing.T, u *user) {
	task := u.submit(&api.SendRequest{MaxAttempts: 1})
	u.start("work", "--queue", u.name, "--", "./missing").exits(2, `cannot run "./missing"`)
	u.start("work", "--queue", u.name, "true").exits(2, "-- COMMAND is missing")
	if d := u.delivery(task); d.Fence != 0 || len(d.History) > 0 {
		t.Errorf("the task was taken: %v", d)
	}
	// Only starting this one shows that it is no program.
	must(0, os.WriteFile(filepath.Join(u.home, "damaged"), make([]byte, 100), 0o700))(t)
	u.start("work", "--queue", u.name, "--", "./damaged").exits(1, `cannot run "./damaged"`)
	u.work("true")
	u.ends(task, completed, "")
}
