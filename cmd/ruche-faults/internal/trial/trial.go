// Package trial is one run from start to verdict: a cluster, clients, faults, healing and checks.
package trial

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/ruchehq/ruche/cmd/ruche-faults/internal/check"
	"github.com/ruchehq/ruche/cmd/ruche-faults/internal/history"
	"github.com/ruchehq/ruche/cmd/ruche-faults/internal/nemesis"
	"github.com/ruchehq/ruche/cmd/ruche-faults/internal/report"
	"github.com/ruchehq/ruche/cmd/ruche-faults/internal/rig"
	"github.com/ruchehq/ruche/cmd/ruche-faults/internal/workload"
	"github.com/ruchehq/ruche/internal/disk"
)

// Options say which run to make.
type Options struct {
	Binary   string
	Nodes    int
	Seed     uint64
	Duration time.Duration
	// Faults, if set, names the only faults to inject.
	Faults            []string
	Disks, Namespaces bool
	// Manifest starts the nodes from a manifest, and leaves it to them to replace those that are wiped.
	Manifest bool
	// Dir must not exist. It receives the report and the result. After a failure it also keeps the history, logs and data
	// folders.
	Dir string
}

// Result is a run's verdict.
type Result struct {
	Valid bool   `json:"valid"`
	Seed  uint64 `json:"seed"`
	Nodes int    `json:"nodes"`
	// Operations counts the clients' calls, except those that found no node listening. Succeeded counts those that got a
	// successful reply.
	Operations int            `json:"operations"`
	Succeeded  int            `json:"succeeded"`
	Faults     int            `json:"faults"`
	ByFault    map[string]int `json:"byFault"`
	LeftOut    []string       `json:"leftOut,omitempty"`
	Epochs     int            `json:"epochs"`
	// ArchiveStarts counts the times that a node started from a checkpoint of its archive.
	ArchiveStarts int `json:"archiveStarts"`
	// Installs counts the snapshots that nodes took from their leader.
	Installs int             `json:"installs"`
	Checks   []*check.Result `json:"checks"`
	Command  string          `json:"command"`
	Dir      string          `json:"dir,omitempty"`

	History *history.History `json:"-"`
}

// Failed returns the checks that did not pass.
func (r *Result) Failed() []*check.Result {
	return slices.DeleteFunc(slices.Clone(r.Checks), (*check.Result).Passed)
}

const historyFile = "history.jsonl"

// snapshotSizes are values for --snapshot-after. They give from one snapshot every few seconds to several a second.
var snapshotSizes = []string{"64KiB", "256KiB", "2MiB"}

// Run returns an error only if the run could not be carried out.
func Run(ctx context.Context, o Options) (*Result, error) {
	if err := os.Mkdir(o.Dir, 0o700); err != nil {
		return nil, err
	}
	result := &Result{Seed: o.Seed, Nodes: o.Nodes, Command: o.command(), Dir: o.Dir, History: &history.History{}}
	if err := result.execute(ctx, o); err != nil {
		err = fmt.Errorf("%w (what there is of the run is in %s)", err, o.Dir)
		return nil, errors.Join(err, disk.Fill(filepath.Join(o.Dir, historyFile), result.History.Write))
	}
	result.readLogs()
	result.Checks = check.All(result.History)
	result.Valid = len(result.Failed()) == 0
	result.count()
	return result, result.save()
}

func (o Options) command() string {
	text := fmt.Sprintf("ruche-faults --binary %s --nodes %d --seed %d --duration %v", o.Binary, o.Nodes, o.Seed, o.Duration)
	if len(o.Faults) > 0 {
		text += " --faults " + strings.Join(o.Faults, ",")
	}
	if o.Disks {
		text += " --disks"
	}
	if o.Namespaces {
		text += " --namespaces"
	}
	if o.Manifest {
		text += " --manifest"
	}
	return text
}

func (r *Result) execute(ctx context.Context, o Options) (err error) {
	h := r.History
	cluster, err := rig.New(ctx, rig.Options{
		Binary: o.Binary, Dir: o.Dir, Nodes: o.Nodes, Disks: o.Disks, Namespaces: o.Namespaces, History: h,
		Manifest: o.Manifest, Seed: o.Seed, SnapshotAfter: snapshotSizes[o.Seed%uint64(len(snapshotSizes))],
	})
	defer func() { err = errors.Join(err, cluster.Close()) }()
	if err != nil {
		return fmt.Errorf("set the cluster up: %w", err)
	}
	faults, leftOut := nemesis.Choose(cluster, o.Faults)
	r.LeftOut = leftOut
	if len(o.Faults) > 0 && len(leftOut) > 0 {
		return errors.New(strings.Join(leftOut, "; "))
	}
	load, err := workload.New(ctx, cluster, o.Seed)
	if err != nil {
		return fmt.Errorf("add the agents: %w", err)
	}
	defer load.Close()
	calling, stop := context.WithCancel(ctx)
	defer stop()
	h.Start = history.Now()
	if err := load.Start(calling); err != nil {
		return fmt.Errorf("start the clients: %w", err)
	}
	err = nemesis.Run(ctx, cluster, load, faults, o.Seed, o.Duration)
	if err == nil {
		err = cluster.AwaitHealthy(ctx)
	} else if !errors.Is(err, nemesis.ErrStuck) {
		return err
	}
	stop()
	h.End, r.ArchiveStarts = history.Now(), cluster.ArchiveStarts()
	if err == nil {
		err = load.Finish(ctx)
	}
	if err != nil {
		h.Add(history.Record{Incident: &history.Incident{Check: "convergence", Text: err.Error()}})
	}
	return ctx.Err()
}

func (r *Result) count() {
	epochs := map[uint64]bool{}
	for _, op := range r.History.Ops {
		if op.Process == history.Final || op.Err.GetReason() == history.ReasonUnreachable {
			continue
		}
		r.Operations++
		if op.Err == nil {
			r.Succeeded++
			epochs[op.Header().GetEpoch()] = true
		}
	}
	r.Epochs, r.Faults, r.ByFault = len(epochs), len(r.History.Windows), map[string]int{}
	for _, w := range r.History.Windows {
		r.ByFault[w.Fault]++
	}
}

func (r *Result) readLogs() {
	for i := range r.Nodes + 1 {
		// A slot that was never used has no log.
		log, _ := os.ReadFile(filepath.Join(r.Dir, fmt.Sprintf("n%d.log", i+1)))
		r.Installs += strings.Count(string(log), "Installed remote snapshot")
		if strings.Contains(string(log), "state differs") {
			r.History.Add(history.Record{Incident: &history.Incident{Check: "digests", Text: fmt.Sprintf("n%d raised its alarm", i+1)}})
		}
	}
}

func (r *Result) save() error {
	files := map[string]func(io.Writer) error{
		"result.json": func(w io.Writer) error { return json.NewEncoder(w).Encode(r) },
		"report.html": func(w io.Writer) error {
			return report.Write(w, report.Run{
				Title: fmt.Sprintf("Seed %d on %d nodes", r.Seed, r.Nodes), Command: r.Command,
				Valid: r.Valid, Checks: r.Checks, LeftOut: r.LeftOut, History: r.History,
			})
		},
	}
	if !r.Valid {
		files[historyFile] = r.History.Write
	} else if err := errors.Join(os.RemoveAll(r.Dir), os.Mkdir(r.Dir, 0o700)); err != nil {
		return err
	}
	for name, fill := range files {
		if err := disk.Fill(filepath.Join(r.Dir, name), fill); err != nil {
			return err
		}
	}
	return nil
}
