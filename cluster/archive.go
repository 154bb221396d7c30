package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/ruchehq/ruche/cluster/internal/raftstore"
	"github.com/ruchehq/ruche/fsm"
	"github.com/ruchehq/ruche/internal/archive"
	"github.com/ruchehq/ruche/internal/archivedb"
	"github.com/ruchehq/ruche/internal/sleep"
)

const (
	// WorkFolder holds the working copy of the archive while a node runs. Nothing in it is needed after the node has stopped.
	WorkFolder = "working"
	// The background check of the archive runs once for so many audits, which is daily by default. It rests for
	// backgroundRest times as long as it works.
	auditsPerCheck = 144
	backgroundRest = 20
)

var errArchiveReplaced = errors.New("a snapshot from another node has replaced the archive")

// prepareArchive removes what an earlier run left, and lets the replica open archives in the node's folder.
func (n *Node) prepareArchive() error {
	work, opened := filepath.Join(n.config.Dir, WorkFolder), 0
	n.replica.openArchive = func(checkpoint string) (*archivedb.DB, archive.Disk, error) {
		// The last archive stays open until the backups that read it have ended.
		opened++
		db, err := archivedb.Open(archivedb.Options{
			Dir: filepath.Join(work, strconv.Itoa(opened)), Checkpoint: checkpoint,
			OnFail: func(err error) { n.stop(n.explainArchive(err)) },
		})
		return db, db, err
	}
	return os.RemoveAll(work)
}

func (n *Node) explainArchive(err error) error {
	if raftstore.IsEnvironmental(err) {
		return fmt.Errorf("cannot use the archive in %s: %w; nothing has been lost, so free or repair the disk, and start the node again",
			n.config.Dir, err)
	}
	return raftstore.Damaged(n.config.Dir, err)
}

// checkArchive reads all of this node's archive from the disk. Damage stops the node. report may end the check early by
// returning an error.
func (n *Node) checkArchive(rest int, report func(done, total int64) error) error {
	check := n.replica.beginCheck()
	if check == nil {
		return context.Cause(n.ctx)
	}
	var interrupted error
	pacer := newPacer(rest)
	err := check(func(done, total int64) error {
		pacer.pause(n.ctx)
		interrupted = cmp.Or(context.Cause(n.ctx), report(done, total))
		return interrupted
	})
	// A file that is missing or cut short keeps the check from beginning.
	if err != nil && interrupted == nil && !raftstore.IsEnvironmental(err) {
		n.stop(n.explainArchive(err))
	}
	return err
}

// beginCheck returns nil if the replica has been closed.
func (r *replica) beginCheck() func(progress func(done, total int64) error) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.state.db == nil {
		return nil
	}
	return r.state.db.Check(fsm.HashArchived)
}

// mayCheckOn ends a background check that is in the way. It may take hours, and keeps every file that it began with.
func (n *Node) mayCheckOn(int64, int64) error {
	switch {
	case len(n.replica.installed) > 0:
		return errArchiveReplaced
	case n.diskLow.Load():
		return errors.New("the disk is nearly full")
	}
	return nil
}

// checkLoop finds damage in history that nobody reads. It also checks each archive that arrives from another node.
func (n *Node) checkLoop() {
	for wait := n.config.VerifyEvery; wait > 0; wait = auditsPerCheck * n.config.VerifyEvery {
		select {
		case <-n.ctx.Done():
			return
		case <-n.replica.installed:
		case <-time.After(wait):
		}
		for n.ctx.Err() == nil {
			err := n.checkArchive(backgroundRest, n.mayCheckOn)
			if err == nil || errors.Is(err, errArchiveReplaced) || n.ctx.Err() != nil {
				break
			}
			n.log.Warn("cannot check the archive yet", "error", err)
			sleep.For(n.ctx, n.config.VerifyEvery)
		}
	}
}
