package nemesis

import (
	"errors"

	"github.com/ruchehq/ruche/cmd/ruche-faults/internal/rig"
)

// The faults with no family run alone, because a frozen file system would block the undoing of other faults.
var diskFaults = []Fault{
	{Name: "slow-disk", About: "delay some nodes' writes", family: "disk", missing: needsHooks, inject: onNodes((*injection).any, slowDisk)},
	{
		Name: "failing-disk", About: "fail some nodes' writes, before or after they land",
		family: "disk", missing: needsHooks, inject: onNodes((*injection).any, failDisk),
	},
	{
		Name: "capped-disk", About: "have the kernel refuse some nodes' writes",
		family: "disk", missing: needsLinux, inject: onNodes((*injection).any, limitFileSize),
	},
	{
		Name: "low-disk", About: "restart a majority below its floor of free room",
		family: "process", inject: onNodes((*injection).majority, raiseMinFree),
	},
	{
		Name: "full-disk", About: "fill some nodes' file systems",
		family: "disk", missing: needsDisks, inject: onNodes((*injection).any, fillDisk),
	},
	{Name: "frozen-disk", About: "hang one node's file system", missing: needsDisks, inject: onNodes((*injection).one, freezeDisk)},
	{Name: "power", About: "drop every node's unsynced writes at once", missing: needsDisks, inject: cutPower},
}

func needsLinux(*rig.Rig) string {
	if rig.CanLimitFiles {
		return ""
	}
	return "Linux"
}

func needsDisks(r *rig.Rig) string {
	if r.Disks {
		return ""
	}
	return "--disks"
}

func slowDisk(s *injection, n *rig.Node) (func() error, error) {
	delay := int64(10 << s.random.IntN(7))
	undo := func() error { return n.Hook(func(h *rig.Hooks) { h.DiskDelayMs = 0 }) }
	return undo, n.Hook(func(h *rig.Hooks) { h.DiskDelayMs = delay })
}

func failDisk(_ *injection, n *rig.Node) (func() error, error) {
	n.AllowExit()
	undo := func() error { return n.Hook(func(h *rig.Hooks) { h.DiskFails = false }) }
	return undo, n.Hook(func(h *rig.Hooks) { h.DiskFails = true })
}

// limitFileSize leaves room for the node's text log, and for Bolt's first pages.
func limitFileSize(_ *injection, n *rig.Node) (func() error, error) {
	n.AllowExit()
	n.LimitFiles(n.LogBytes() + 32<<10)
	return func() error {
		n.LimitFiles(0)
		return nil
	}, nil
}

func raiseMinFree(_ *injection, n *rig.Node) (func() error, error) {
	n.Kill()
	return func() error {
		n.Kill()
		return n.Start()
	}, n.Start("--min-free", "1000TiB")
}

func fillDisk(_ *injection, n *rig.Node) (func() error, error) {
	n.AllowExit()
	return n.FillDisk()
}

func freezeDisk(_ *injection, n *rig.Node) (func() error, error) {
	return n.FreezeDisk()
}

// cutPower freezes all the nodes first, so that none acknowledges anything after another has lost its power.
func cutPower(s *injection) (_ string, err error) {
	// The last fault may have left no coordinator, and so no fresh writes to lose.
	s.wait()
	for _, n := range s.members {
		n.AllowExit()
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
