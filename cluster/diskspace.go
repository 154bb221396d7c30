package cluster

import (
	"syscall"
	"time"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/fsm"
	"github.com/ruchehq/ruche/internal/archivedb"
	"github.com/ruchehq/ruche/internal/refuse"
)

const reclaimInterval = 30 * time.Second

// freeBytes returns false if the system does not say.
func (n *Node) freeBytes() (uint64, bool) {
	var stat syscall.Statfs_t
	err := syscall.Statfs(n.config.Dir, &stat)
	return stat.Bavail * uint64(stat.Bsize), err == nil && stat.Blocks > 0
}

// checkDiskSpace has new data refused before the disks that a quorum needs are full. A node whose disk does fill
// stops, which the cluster survives while a quorum has space.
func (n *Node) checkDiskSpace() {
	free, known := n.freeBytes()
	floor := n.config.MinFreeBytes + uint64(n.replica.growth.lastSnapshotSize()) + n.replica.archiveBytes()/archivedb.CompactionShare
	low := known && n.config.MinFreeBytes > 0 && free < floor
	was := n.diskLow.Swap(low)
	if low && !was {
		n.log.Warn("the disk is nearly full; free or enlarge it", "folder", n.config.Dir, "free", free, "needed", floor)
	} else if was && !low {
		n.log.Info("the disk has room again", "folder", n.config.Dir)
	}
	n.reclaimDisk(low)
	voters, lowVoters, okVoters := n.voters(), 0, 0
	for _, id := range voters {
		if report := n.reportOf(id); report.isFresh() && report.DiskLow {
			lowVoters++
		} else if report.isFresh() {
			okVoters++
		}
	}
	n.quorumDiskLow.Store(lowVoters > 0 && okVoters < quorum(len(voters)))
}

// reclaimDisk takes a snapshot every reclaimInterval while the disk is low. The last snapshot keeps the files of whatever has
// been purged since, and with new data refused, the log would be slow to grow enough for another.
func (n *Node) reclaimDisk(low bool) {
	hasCheckpoints := false
	n.replica.read(func(m fsm.Machine) { hasCheckpoints = m.Root().Level > 1 })
	if !low || !hasCheckpoints || n.lastReclaim.IsZero() {
		n.lastReclaim = time.Now()
	} else if time.Since(n.lastReclaim) >= reclaimInterval {
		n.lastReclaim = time.Now()
		n.replica.growth.force()
	}
}

// admit returns the refusal of a command that must not be logged, or nil.
func (n *Node) admit(m fsm.Machine, request *fsm.Request) *api.Error {
	const advice = "so the cluster takes no new messages or values; ask an operator to make room (see: ruche admin status), then try again"
	switch {
	case n.quorumDiskLow.Load() && m.AddsData(request):
		return refuse.With(api.ReasonOverloaded, "the nodes' disks are nearly full, "+advice)
	case n.memory.anyLow.Load() && m.AddsData(request):
		return refuse.With(api.ReasonOverloaded, "a node's memory is nearly full, "+advice)
	}
	return m.Admit(request)
}
