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
	{Name: "clock", About: "jump some wall clocks by up to a year, and back", family: "clock", lacks: hooks, bring: upon((*scene).any, skew)},
	{Name: "pause-worker", About: "freeze a worker past its lease", family: "worker", bring: pauseWorker},
	{Name: "kill-worker", About: "kill -9 a worker", family: "worker", bring: killWorker},
}

func hooks(r *rig.Rig) string {
	if r.Hooked {
		return ""
	}
	return "a test build"
}

func skew(s *scene, n *rig.Node) (func() error, error) {
	seconds := (int64(1) << s.random.IntN(26)) * int64(1-2*s.random.IntN(2))
	return func() error { return n.Hook(func(h *rig.Hooks) { h.SkewSeconds = 0 }) }, n.Hook(func(h *rig.Hooks) { h.SkewSeconds = seconds })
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
