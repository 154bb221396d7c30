package workload

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche-faults/internal/history"
	"github.com/ruchehq/ruche/cmd/ruche-faults/internal/rig"
)

const (
	// WorkerVariable names the agent that this program is to be a worker of. The program must then call Work.
	WorkerVariable = "RUCHE_FAULTS_WORKER"
	// WorkerTTL is the TTL of a worker's lease.
	WorkerTTL = 2 * time.Second
)

// Worker is a process of its own that uses the client library, so that it can be paused and killed.
type Worker struct {
	Name     string
	workload *Workload

	mu      sync.Mutex
	process *rig.Process
	// output is closed, and then read to its end, once the process has gone.
	output  io.Closer
	reading sync.WaitGroup
}

// Start runs the worker, which must not be running.
func (w *Worker) Start() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	self, err := os.Executable()
	if err != nil {
		return err
	}
	r := w.workload.rig
	failed := func(text string) {
		r.History.Add(history.Record{Incident: &history.Incident{Check: "crashes", Text: w.Name + ": " + text}})
	}
	records, output := io.Pipe()
	w.output = output
	w.reading.Go(func() {
		if err := r.History.Read(records); err != nil {
			failed(err.Error())
		}
		records.Close()
	})
	env := append(r.Environment(w.workload.tokens[w.Name]), WorkerVariable+"="+w.Name)
	logPath := filepath.Join(r.Dir, w.Name+".log")
	w.process, err = rig.Launch([]string{self}, env, output, logPath, func(_ int, stderr string) { failed(stderr) })
	return err
}

// Kill returns once all that the worker recorded is in the history.
func (w *Worker) Kill() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.process.End(syscall.SIGKILL)
	if w.output != nil {
		w.output.Close()
	}
	w.reading.Wait()
}

// Signal is for pausing and resuming.
func (w *Worker) Signal(signal syscall.Signal) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.process.Signal(signal)
}

// workerProcess runs inside a Worker's process. It prints what it does as history records.
type workerProcess struct {
	agent  string
	out    *json.Encoder
	client *client.Client
	lease  *client.Lease
	random *rand.Rand
}

// Work takes and completes tasks until the process is killed.
func Work(agent string) error {
	ctx := context.Background()
	config, err := client.ConfigFromEnv()
	if err != nil {
		return err
	}
	l := &workerProcess{agent: agent, out: json.NewEncoder(os.Stdout), random: rand.New(rand.NewPCG(rand.Uint64(), 0))}
	err = rig.Retry(ctx, func() (err error) {
		l.client, err = client.Connect(ctx, config)
		return err
	})
	if err != nil {
		return err
	}
	for ; ; time.Sleep(100 * time.Millisecond) {
		// This fails until the previous process's lease has expired.
		l.lease, err = l.client.Lease(ctx, &api.OpenLeaseRequest{Ttl: durationpb.New(WorkerTTL)})
		if err != nil {
			continue
		}
		for l.lease.Wait(ctx) == nil {
			l.doTask(ctx)
		}
	}
}

func (l *workerProcess) print(r history.Record) {
	if l.out.Encode(r) != nil {
		// The runner has gone.
		os.Exit(1)
	}
}

// recorded makes a call through the library, with all its retries, as one op.
func recorded[Req, Res proto.Message](ctx context.Context, l *workerProcess, call func(context.Context, Req) (Res, error), req Req) Res {
	op := &history.Op{Process: l.agent, Agent: l.agent, Start: history.Now(), Request: req}
	res, err := call(ctx, req)
	op.End = history.Now()
	if err == nil {
		op.Response = res
	} else if !errors.As(err, &op.Err) {
		op.Err = noReply(err.Error())
	}
	l.print(history.Record{Op: op})
	return res
}

// hold records the library's own deadline for a fence, and returns a function that records its release.
func (l *workerProcess) hold(resource string, fence uint64) (release func()) {
	from := history.Now()
	extend := func() {
		// The clock is read first, so that a pause here can only shorten the hold.
		now := history.Now()
		if until := now + time.Until(l.lease.Deadline()); l.lease.Holding(fence).Err() == nil {
			l.print(history.Record{Hold: &history.Hold{Resource: resource, Fence: fence, From: from, Until: until}})
		}
	}
	extend()
	return func() {
		extend()
		l.print(history.Record{Hold: &history.Hold{Resource: resource, Fence: fence, Until: history.Now(), LetGo: true}})
	}
}

// doTask continues even if its lease has lapsed, as a careless worker would. The fences must stop it.
func (l *workerProcess) doTask(ctx context.Context) {
	taken := recorded(ctx, l, l.lease.Take, &api.TakeRequest{Queue: Queue, Wait: durationpb.New(time.Second)})
	if len(taken.GetDeliveries()) == 0 {
		return
	}
	task := taken.Deliveries[0]
	releaseTask := l.hold(TaskResource(task.Id), task.Fence)
	req := claimOf(l.random)
	if claim := recorded(ctx, l, l.lease.Claim, req); claim != nil {
		release := l.hold(req.Resources[0].Resource, claim.Fence)
		time.Sleep(rand.N(20 * time.Millisecond))
		recorded(ctx, l, l.client.Put, guarded(claim.Fence, fmt.Sprint(l.agent, "#", claim.Fence)))
		release()
		recorded(ctx, l, l.client.Release, &api.ReleaseRequest{Fence: claim.Fence})
	}
	releaseTask()
	recorded(ctx, l, l.client.Commit, completion(task))
}
