//go:build system && unix

package e2e

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/internal/sleep"
)

// The same worker in three languages. Each notes in a journal when it starts and ends a task.
const (
	shellWorker = `echo "start $RUCHE_STEP" >>journal; sleep 0.05
		[ "$RUCHE_SUBJECT" != poison ] || [ -e mended ] || exit 1
		echo "end $RUCHE_STEP" >>journal; read -r body; printf '%s by shell under %s' "$body" "$RUCHE_FENCE"`

	pythonWorker = `
import os, time, ruche

def do(task):
    with open("journal", "ab", buffering=0) as journal:
        journal.write(f"start {task.step}\n".encode())
        if task.stopped.wait(0.05):
            return None
        if task.subject == "poison" and not os.path.exists("mended"):
            raise ValueError("poison")
        journal.write(f"end {task.step}\n".encode())
    return f"{task.body} by python under {task.fence}"

ruche.Client().work("fleet", do, ttl=3, concurrency=int(os.environ["E2E_CONCURRENCY"]))
`
)

func goWorker(ctx context.Context, task *client.Task) (string, error) {
	journal, err := os.OpenFile("journal", os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return "", err
	}
	defer journal.Close()
	fmt.Fprintln(journal, "start", task.Step)
	if !sleep.For(ctx, 50*time.Millisecond) {
		return "", ctx.Err()
	}
	if _, err := os.Stat("mended"); task.Subject == "poison" && err != nil {
		return "", errors.New("poison")
	}
	fmt.Fprintln(journal, "end", task.Step)
	return fmt.Sprintf("%s by go under %d", task.Body, task.Fence), nil
}

// roleVariable makes the test binary play a user's Go program, which can be killed.
const roleVariable = "E2E_ROLE"

const concurrencyVariable = "E2E_CONCURRENCY"

func (s shell) role(role string) *exec.Cmd {
	return s.with(roleVariable + "=" + role).program(must(os.Executable())(s.t))
}

func play(role string) error {
	ctx := context.Background()
	config, err := client.ConfigFromEnv()
	if err != nil {
		return err
	}
	c, err := client.Connect(ctx, config)
	if err != nil {
		return err
	}
	if role == loadRole {
		return writeSteadily(ctx, c, loadPause)
	}
	if role == lightLoadRole {
		return writeSteadily(ctx, c, lightLoadPause)
	}
	if role == "worker" {
		ctx, stop := signal.NotifyContext(ctx, syscall.SIGTERM)
		defer stop()
		concurrency, err := strconv.Atoi(os.Getenv(concurrencyVariable))
		if err != nil {
			return err
		}
		return c.Work(ctx, client.Worker{Queue: fleetJob, TTL: 3 * time.Second, Concurrency: concurrency}, goWorker)
	}
	var steps []*api.SendRequest
	for _, task := range fleetPlan() {
		steps = append(steps, &api.SendRequest{
			To: []string{"queue:" + fleetJob}, Step: task.Step, Subject: task.Subject, Body: task.Body,
			AfterSteps: task.After, MaxAttempts: task.MaxAttempts, Backoff: durationpb.New(10 * time.Millisecond),
		})
	}
	_, err = c.Submit(ctx, fleetJob, steps, func(sent int) {
		if sent >= fleetTasks/2 {
			_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
		}
	})
	return err
}

// fleet is worker processes whose agents all come from one enrolment token.
type fleet struct {
	commands map[string]func(shell) *exec.Cmd
	workers  []*fleetWorker
}

type fleetWorker struct {
	*process
	shell    shell
	language string
}

func newFleet(c *cluster, workers, concurrency int) *fleet {
	t := c.t
	f := &fleet{commands: map[string]func(shell) *exec.Cmd{
		"go": func(s shell) *exec.Cmd { return s.role("worker") },
		"shell": func(s shell) *exec.Cmd {
			return s.command("work", "--queue", fleetJob, "--ttl", "3s", "--concurrency", strconv.Itoa(concurrency), "--", "sh", "-c", shellWorker)
		},
	}}
	if python, err := exec.LookPath("python3"); err != nil {
		t.Log("python3 is not installed, so the fleet has no Python workers")
	} else {
		source := must(filepath.Abs("../../../api/python/src"))(t)
		f.commands["python"] = func(s shell) *exec.Cmd { return s.with("PYTHONPATH="+source).program(python, "-c", pythonWorker) }
	}
	secret, hash := client.NewToken()
	must(c.connect(c.operatorToken).CreateEnrolment(t.Context(),
		&api.CreateEnrolmentRequest{TokenHash: hash, NamePrefix: "w-", Count: uint32(workers)}))(t)
	enroller, languages := c.connect(secret), f.languages()
	for i := range workers {
		token, hash := client.NewToken()
		w := &fleetWorker{shell: c.with("RUCHE_TOKEN="+token, fmt.Sprint(concurrencyVariable, "=", concurrency)), language: languages[i%len(languages)]}
		must(enroller.Enrol(t.Context(), &api.EnrolRequest{TokenHash: hash, Name: fmt.Sprint("w-", w.language, "-", i)}))(t)
		f.start(w)
		f.workers = append(f.workers, w)
	}
	return f
}

func (f *fleet) languages() []string { return slices.Sorted(maps.Keys(f.commands)) }

// restart kills a worker with SIGKILL and starts it again as the same agent.
func (f *fleet) restart(i int) {
	w := f.workers[i]
	if !w.running() {
		w.t.Fatalf("a %s worker stopped by itself:\n%s", w.language, w.stderr())
	}
	w.kill()
	f.start(w)
}

func (f *fleet) start(w *fleetWorker) {
	w.process = w.shell.launch(f.commands[w.language](w.shell))
}
