package nemesis

import (
	"errors"

	"github.com/ruchehq/ruche/cmd/ruche-faults/internal/rig"
)

// Those that use the node's own file system come alone: a frozen one would hold up the others' undoing.
var diskFaults = []Fault{
	{Name: "slow-disk", About: "delay some nodes' writes", family: "disk", lacks: hooks, bring: upon((*scene).any, slow)},
	{Name: "failing-disk", About: "fail some nodes' writes, before or after they land", family: "disk", lacks: hooks, bring: upon((*scene).any, fail)},
	{Name: "capped-disk", About: "have the kernel refuse some nodes' writes", family: "disk", lacks: linux, bring: upon((*scene).any, limit)},
	{Name: "low-disk", About: "restart a majority below its floor of free room", family: "process", bring: upon((*scene).most, lower)},
	{Name: "full-disk", About: "fill some nodes' file systems", family: "disk", lacks: disks, bring: upon((*scene).any, fill)},
	{Name: "frozen-disk", About: "hang one node's file system", lacks: disks, bring: upon((*scene).one, freeze)},
	{Name: "power", About: "drop every node's unsynced writes at once", lacks: disks, bring: cutPower},
}

func linux(*rig.Rig) string {
	if rig.CanLimitFiles {
		return ""
	}
	return "Linux"
}

func disks(r *rig.Rig) string {
	if r.Disks {
		return ""
	}
	return "--disks"
}

func slow(s *scene, n *rig.Node) (func() error, error) {
	delay := int64(10 << s.random.IntN(7))
	return func() error { return n.Hook(func(h *rig.Hooks) { h.DiskDelayMs = 0 }) }, n.Hook(func(h *rig.Hooks) { h.DiskDelayMs = delay })
}

func fail(_ *scene, n *rig.Node) (func() error, error) {
	n.Excuse()
	return func() error { return n.Hook(func(h *rig.Hooks) { h.DiskFails = false }) }, n.Hook(func(h *rig.Hooks) { h.DiskFails = true })
}

// limit leaves room for the node's log of messages, and for Bolt's first pages.
func limit(_ *scene, n *rig.Node) (func() error, error) {
	n.Excuse()
	n.LimitFiles(n.LogBytes() + 32<<10)
	return func() error {
		n.LimitFiles(0)
		return nil
	}, nil
}

func lower(_ *scene, n *rig.Node) (func() error, error) {
	n.Kill()
	return func() error {
		n.Kill()
		return n.Start()
	}, n.Start("--min-free", "1000TiB")
}

func fill(_ *scene, n *rig.Node) (func() error, error) {
	n.Excuse()
	return n.FillDisk()
}

func freeze(_ *scene, n *rig.Node) (func() error, error) {
	return n.FreezeDisk()
}

// cutPower freezes all the nodes first, so that none acknowledges anything after another has lost its power.
func cutPower(s *scene) (_ string, err error) {
	// The last fault may have left no coordinator, and so no fresh writes to lose.
	s.last()
	for _, n := range s.members {
		n.Excuse()
		n.Pause()
	}
	for _, n := range s.members {
		err = errors.Join(err, n.CutPower())
	}
	for _, n := range s.members {
		n.Kill()
		err = errors.Join(err, n.RestorePower())
	}
	return slots(s.members), err
}
