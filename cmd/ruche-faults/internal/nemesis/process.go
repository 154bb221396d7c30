package nemesis

import (
	"syscall"

	"github.com/ruchehq/ruche/cmd/ruche-faults/internal/rig"
	"github.com/ruchehq/ruche/cmd/ruche-faults/internal/workload"
)

var processFaults = []Fault{
	{Name: "kill-one", About: "kill -9 one node", family: "process", inject: onNodes((*injection).one, kill)},
	{Name: "kill-most", About: "kill -9 a majority", family: "process", inject: onNodes((*injection).majority, kill)},
	{Name: "kill-all", About: "kill -9 every node", family: "process", inject: onNodes((*injection).all, kill)},
	{Name: "stop", About: "SIGTERM one node", family: "process", inject: onNodes((*injection).one, stop)},
	{Name: "pause-one", About: "freeze one node", family: "process", inject: onNodes((*injection).one, pause)},
	{Name: "pause-most", About: "freeze a majority", family: "process", inject: onNodes((*injection).majority, pause)},
}

func kill(_ *injection, n *rig.Node) (func() error, error) {
	n.Kill()
	return func() error { return n.Start() }, nil
}

func stop(_ *injection, n *rig.Node) (func() error, error) {
	n.Stop()
	return func() error { return n.Start() }, nil
}

func pause(_ *injection, n *rig.Node) (func() error, error) {
	n.Pause()
	return func() error {
		n.Resume()
		return nil
	}, nil
}

var otherFaults = []Fault{
	{
		Name: "clock", About: "jump some or all wall clocks by up to four minutes, and back",
		family: "clock", missing: needsHooks, inject: onNodes((*injection).any, skewByMinutes),
	},
	{
		Name: "calendar", About: "jump one node's wall clock by up to 512 days, and back",
		family: "clock", missing: needsHooks, inject: onNodes((*injection).one, skewByDays),
	},
	{Name: "pause-worker", About: "freeze a worker past its lease", family: "worker", inject: pauseWorker},
	{Name: "kill-worker", About: "kill -9 a worker", family: "worker", inject: killWorker},
}

func needsHooks(r *rig.Rig) string {
	if r.Hooked {
		return ""
	}
	return "a test build"
}

// skewByMinutes stays below the shortest retention. A cluster trusts a majority of its clocks,
// so after a longer jump it would rightly drop the records that the checks need.
func skewByMinutes(s *injection, n *rig.Node) (func() error, error) {
	return skew(s, n, 1<<s.random.IntN(9))
}

func skewByDays(s *injection, n *rig.Node) (func() error, error) {
	const day = 24 * 60 * 60
	return skew(s, n, day<<s.random.IntN(10))
}

// skew moves a node's wall clock forward or back.
func skew(s *injection, n *rig.Node, seconds int64) (func() error, error) {
	if s.random.IntN(2) == 0 {
		seconds = -seconds
	}
	undo := func() error { return n.Hook(func(h *rig.Hooks) { h.SkewSeconds = 0 }) }
	return undo, n.Hook(func(h *rig.Hooks) { h.SkewSeconds = seconds })
}

func pauseWorker(s *injection) (string, error) {
	worker := s.load.Workers[s.random.IntN(len(s.load.Workers))]
	worker.Signal(syscall.SIGSTOP)
	defer worker.Signal(syscall.SIGCONT)
	s.duration += workload.WorkerTTL
	s.wait()
	return worker.Name, nil
}

func killWorker(s *injection) (string, error) {
	worker := s.load.Workers[s.random.IntN(len(s.load.Workers))]
	worker.Kill()
	s.wait()
	return worker.Name, worker.Start()
}
