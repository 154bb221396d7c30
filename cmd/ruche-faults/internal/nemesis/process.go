package nemesis

import (
	"syscall"

	"github.com/ruchehq/ruche/cmd/ruche-faults/internal/rig"
	"github.com/ruchehq/ruche/cmd/ruche-faults/internal/workload"
)

var processFaults = []Fault{
	{Name: "kill-one", About: "kill -9 one node", family: "process", bring: upon((*scene).one, kill)},
	{Name: "kill-most", About: "kill -9 a majority", family: "process", bring: upon((*scene).most, kill)},
	{Name: "kill-all", About: "kill -9 every node", family: "process", bring: upon((*scene).all, kill)},
	{Name: "stop", About: "SIGTERM one node", family: "process", bring: upon((*scene).one, stop)},
	{Name: "pause-one", About: "freeze one node", family: "process", bring: upon((*scene).one, pause)},
	{Name: "pause-most", About: "freeze a majority", family: "process", bring: upon((*scene).most, pause)},
}

func kill(_ *scene, n *rig.Node) (func() error, error) {
	n.Kill()
	return func() error { return n.Start() }, nil
}

func stop(_ *scene, n *rig.Node) (func() error, error) {
	n.Stop()
	return func() error { return n.Start() }, nil
}

func pause(_ *scene, n *rig.Node) (func() error, error) {
	n.Pause()
	return func() error {
		n.Resume()
		return nil
	}, nil
}

var otherFaults = []Fault{
	{
		Name: "clock", About: "jump some or all wall clocks by up to four minutes, and back",
		family: "clock", lacks: hooks, bring: upon((*scene).any, skewByMinutes),
	},
	{
		Name: "calendar", About: "jump one node's wall clock by up to 512 days, and back",
		family: "clock", lacks: hooks, bring: upon((*scene).one, skewByDays),
	},
	{Name: "pause-worker", About: "freeze a worker past its lease", family: "worker", bring: pauseWorker},
	{Name: "kill-worker", About: "kill -9 a worker", family: "worker", bring: killWorker},
}

func hooks(r *rig.Rig) string {
	if r.Hooked {
		return ""
	}
	return "a test build"
}

// skewByMinutes stays below the shortest retention. A cluster believes a majority of its clocks,
// so after a longer jump it would rightly drop what the checks look for.
func skewByMinutes(s *scene, n *rig.Node) (func() error, error) {
	return skew(s, n, 1<<s.random.IntN(9))
}

func skewByDays(s *scene, n *rig.Node) (func() error, error) {
	const day = 24 * 60 * 60
	return skew(s, n, day<<s.random.IntN(10))
}

// skew moves a node's wall clock forward or back.
func skew(s *scene, n *rig.Node, seconds int64) (func() error, error) {
	if s.random.IntN(2) == 0 {
		seconds = -seconds
	}
	undo := func() error { return n.Hook(func(h *rig.Hooks) { h.SkewSeconds = 0 }) }
	return undo, n.Hook(func(h *rig.Hooks) { h.SkewSeconds = seconds })
}

func pauseWorker(s *scene) (string, error) {
	worker := s.load.Workers[s.random.IntN(len(s.load.Workers))]
	worker.Signal(syscall.SIGSTOP)
	defer worker.Signal(syscall.SIGCONT)
	s.span += workload.WorkerTTL
	s.last()
	return worker.Name, nil
}

func killWorker(s *scene) (string, error) {
	worker := s.load.Workers[s.random.IntN(len(s.load.Workers))]
	worker.Kill()
	s.last()
	return worker.Name, worker.Start()
}
