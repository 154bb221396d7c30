// Package workload holds the clients of a run. Each does one kind of work against every node, and records it in the
// history. They assert nothing; package check does.
package workload

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche-faults/internal/rig"
	"github.com/ruchehq/ruche/internal/sleep"
	"github.com/ruchehq/ruche/internal/wire"
)

// The agents' names, and the queue and keys that they use.
const (
	Operator = "operator"
	writer   = "writer"
	sender   = "sender"
	// Queue holds the tasks.
	Queue = "tasks"

	// RegisterPrefix starts each register's key, which continues with its group, a slash, and a or b.
	RegisterPrefix = "register/"
	// GuardedPrefix starts the key of a write under a claim's fence, and DonePrefix the key
	// of a write committed with a task's Finish.
	GuardedPrefix = "guarded/"
	DonePrefix    = "done/"
)

var (
	readers = []string{"reader-a", "reader-b", "reader-c"}
	holders = []string{"holder-a", "holder-b"}
	workers = []string{"worker-a", "worker-b"}
)

// paths maps each operation to its route.
var paths = func() map[string]string {
	all := map[string]string{}
	for _, method := range wire.Methods() {
		all[string(method.Name())] = wire.Path(method)
	}
	return all
}()

// Workload is all the clients.
type Workload struct {
	Workers []*Worker

	rig      *rig.Rig
	seed     uint64
	http     *http.Client
	tokens   map[string]string
	callers  int
	running  sync.WaitGroup
	degraded atomic.Bool
	// registerCalls counts the calls on registers, so that the callers move from group to group together.
	registerCalls atomic.Int64
	// lastDelivery is a recent delivery's id, which another agent tries to acknowledge.
	lastDelivery atomic.Uint64
}

// New adds the agents.
func New(ctx context.Context, r *rig.Rig, seed uint64) (*Workload, error) {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(r.CA)
	w := &Workload{rig: r, seed: seed, tokens: map[string]string{Operator: r.OperatorToken}, http: &http.Client{
		Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, MaxIdleConnsPerHost: 32},
	}}
	operator, err := w.connect(ctx)
	if err != nil {
		return nil, err
	}
	defer operator.Close()
	// The checks need every event and every conflict.
	limits := &api.Limits{EventBytes: 1 << 32, OpenConflicts: 1_000_000}
	if _, err := operator.SetLimits(ctx, &api.SetLimitsRequest{Limits: limits}); err != nil {
		return nil, err
	}
	for _, agents := range [][]string{{writer, sender}, readers, holders, workers} {
		for _, agent := range agents {
			token, hash := client.NewToken()
			if _, err := operator.AddAgent(ctx, &api.AddAgentRequest{Name: agent, TokenHash: hash}); err != nil {
				return nil, err
			}
			w.tokens[agent] = token
		}
	}
	for _, agent := range workers {
		w.Workers = append(w.Workers, &Worker{Name: agent, workload: w})
	}
	return w, nil
}

func (w *Workload) connect(ctx context.Context) (*client.Client, error) {
	return client.Connect(ctx, client.Config{Endpoints: w.rig.URLs(), Token: w.rig.OperatorToken, CA: w.rig.CA})
}

// Start runs the callers until ctx ends, and the workers until Close.
func (w *Workload) Start(ctx context.Context) error {
	every := func(pause time.Duration, agent string, begin func(*caller) func(context.Context)) {
		c := w.newCaller(agent)
		w.running.Go(func() {
			for step := begin(c); sleep.For(ctx, time.Duration(c.random.Int64N(int64(2*pause)))); {
				step(ctx)
			}
		})
	}
	for range 24 {
		every(3*time.Millisecond, writer, (*caller).registers)
	}
	for range 2 {
		every(15*time.Millisecond, sender, (*caller).sends)
		every(100*time.Millisecond, Operator, (*caller).watches)
	}
	for _, reader := range readers {
		every(15*time.Millisecond, reader, (*caller).inbox)
	}
	for _, holder := range holders {
		every(20*time.Millisecond, holder, (*caller).locks)
	}
	every(50*time.Millisecond, sender, (*caller).tasks)
	every(300*time.Millisecond, holders[0], (*caller).lateWork)
	every(100*time.Millisecond, readers[0], (*caller).foreignAcks)
	every(200*time.Millisecond, Operator, (*caller).foreignAcks)
	every(time.Second, Operator, (*caller).audits)
	for _, worker := range w.Workers {
		if err := worker.Start(); err != nil {
			return err
		}
	}
	return nil
}

// Degrade delays, drops or duplicates some of the callers' requests and replies.
func (w *Workload) Degrade(on bool) {
	w.degraded.Store(on)
}

// Close waits for the callers, whose context must have ended, and ends the workers.
func (w *Workload) Close() {
	w.running.Wait()
	for _, worker := range w.Workers {
		worker.Kill()
	}
	w.http.CloseIdleConnections()
}
