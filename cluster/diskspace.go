package cluster

import (
	"syscall"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/fsm"
	"github.com/ruchehq/ruche/internal/refuse"
)

// freeBytes returns false if the system does not say.
func (n *Node) freeBytes() (uint64, bool) {
	var stat syscall.Statfs_t
	err := syscall.Statfs(n.config.Dir, &stat)
	return stat.Bavail * uint64(stat.Bsize), err == nil && stat.Blocks > 0
}

// checkRoom keeps the cluster from filling the disks that its quorum needs. A node
// whose disk does fill stops, which the others can bear while enough have room.
func (n *Node) checkRoom() {
	free, known := n.freeBytes()
	floor := n.config.MinFreeBytes + uint64(n.replica.growth.lastSnapshotSize())
	low := known && n.config.MinFreeBytes > 0 && free < floor
	if was := n.diskLow.Swap(low); low && !was {
		n.log.Warn("the disk is nearly full; free or enlarge it", "folder", n.config.Dir, "free", free, "needed", floor)
	} else if was && !low {
		n.log.Info("the disk has room again", "folder", n.config.Dir)
	}
	voters, short, roomy := n.voters(), 0, 0
	for _, id := range voters {
		if h := n.reportOf(id); h.isFresh() && h.DiskLow {
			short++
		} else if h.isFresh() {
			roomy++
		}
	}
	n.cramped.Store(short > 0 && roomy < quorum(len(voters)))
}

// admit refuses a command before it is logged.
func (n *Node) admit(m fsm.Machine, request *fsm.Request) *api.Error {
	if n.cramped.Load() && m.AddsData(request) {
		return refuse.With(api.ReasonOverloaded, "the nodes' disks are nearly full, so the cluster takes no new messages or values; "+
			"ask an operator to make room (see: ruche admin status), then try again")
	}
	if n.memory.anyLow.Load() && m.AddsData(request) {
		return refuse.With(api.ReasonOverloaded, "a node's memory is nearly full, so the cluster takes no new messages or values; "+
			"ask an operator to make room (see: ruche admin status), then try again")
	}
	return m.Admit(request)
}
