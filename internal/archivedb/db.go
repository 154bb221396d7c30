// Package archivedb stores an archive in Pebble. It knows nothing of what the entries mean, or of Raft.
//
// It writes no log of its own, and its working folder is never opened twice. What lasts is a checkpoint: a folder of hard
// links that goes with one snapshot of the state. A node starts from that checkpoint and replays the Raft log, so the
// archive can never be ahead of the rest of the state, or behind it.
package archivedb

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/ruchehq/ruche/internal/archive"
)

// maxQueued is far more than the layers and checkpoints that can be under way at once.
const maxQueued = 64

// DB is an open archive. It implements [archive.Disk].
type DB struct {
	db    *pebble.DB
	files vfs.FS
	// dir holds the working folder, and the checkpoints that are under way.
	dir         string
	checkpoints atomic.Uint64
	size        atomic.Uint64
	first       *base
	// summary and deletions belong to the goroutine that runs the jobs.
	summary    summary
	deletions  [archive.Spaces]deletions
	reclaiming atomic.Bool
	jobs       chan func() error
	written    chan *base
	// ctx ends when the DB is closed.
	ctx    context.Context
	cancel context.CancelFunc
	// users counts the open bases, and the checks and compactions that are running.
	users sync.WaitGroup
	idle  chan struct{}

	// failed is closed at the first error, which is then in err.
	failed   chan struct{}
	failOnce sync.Once
	err      error
	onFail   func(error)
}

// Options say where an archive is.
type Options struct {
	// Dir is a folder for the DB's own use. Open makes it, and Close removes it.
	Dir string
	// Checkpoint is the folder to start from, which is left as it is. If it is empty, so is the archive.
	Checkpoint string
	// OnFail, if set, is told of the first failure to read or write. It may be called on any goroutine.
	OnFail func(error)
	// Files replaces the real file system in tests.
	Files vfs.FS
}

// Open opens a working copy of a checkpoint.
func Open(o Options) (*DB, error) {
	d := newDB(o)
	working := filepath.Join(d.dir, "working")
	err := d.files.MkdirAll(working, 0o700)
	if err == nil && o.Checkpoint != "" {
		err = copyCheckpoint(d.files, o.Checkpoint, working)
	}
	if err == nil {
		options := d.options()
		options.ErrorIfNotExists = o.Checkpoint != ""
		err = d.open(working, options)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("cannot open the archive: %w", err), d.files.RemoveAll(d.dir))
	}
	return d, nil
}

// OpenReadOnly opens a checkpoint where it is, and changes nothing there. It must be given no layer.
func OpenReadOnly(checkpoint string) (*DB, error) {
	d := newDB(Options{})
	if err := d.open(checkpoint, d.readOnlyOptions()); err != nil {
		return nil, fmt.Errorf("cannot open the archive: %w", err)
	}
	return d, nil
}

func newDB(o Options) *DB {
	d := &DB{
		files: o.Files, dir: o.Dir, onFail: o.OnFail, failed: make(chan struct{}), idle: make(chan struct{}),
		jobs: make(chan func() error, maxQueued), written: make(chan *base, maxQueued),
	}
	d.ctx, d.cancel = context.WithCancel(context.Background())
	if d.files == nil {
		d.files = private{vfs.Default}
	}
	return d
}

func (d *DB) open(dir string, options *pebble.Options) (err error) {
	// If Pebble cannot write its manifest, it ends the calling goroutine, which may be the program's main one.
	var opening sync.WaitGroup
	opening.Go(func() { d.db, err = pebble.Open(dir, options) })
	opening.Wait()
	if d.db == nil && err == nil {
		return d.err
	} else if err != nil {
		return err
	}
	d.summary, err = readSummary(d.db)
	if err == nil {
		d.first, err = d.newBase()
	}
	if err != nil {
		return errors.Join(err, d.db.Close())
	}
	d.measure()
	go d.runJobs()
	return nil
}

// copyCheckpoint links the tables, which never change, and copies the few small files that Pebble writes to.
func copyCheckpoint(files vfs.FS, from, to string) error {
	names, err := files.List(from)
	for _, name := range names {
		transfer := vfs.Copy
		if filepath.Ext(name) == ".sst" {
			transfer = vfs.LinkOrCopy
		}
		if err := transfer(files, filepath.Join(from, name), filepath.Join(to, name)); err != nil {
			return err
		}
	}
	return err
}

func (d *DB) fail(err error) {
	d.failOnce.Do(func() {
		d.err = err
		close(d.failed)
		if d.onFail != nil {
			d.onFail(err)
		}
	})
}

// abort unwinds the stack of a read or a write that cannot go on.
func (d *DB) abort(err error) {
	d.fail(err)
	panic(archive.Failure{Err: d.err})
}

func (d *DB) runJobs() {
	defer close(d.idle)
	for job := range d.jobs {
		if err := job(); err != nil {
			d.fail(err)
			return
		}
		d.measure()
	}
}

// Base implements archive.Disk.
func (d *DB) Base() archive.Base {
	return d.first
}

// Write implements archive.Disk.
func (d *DB) Write(layer *archive.Layer) {
	d.jobs <- func() error {
		if err := d.writeLayer(layer); err != nil {
			return fmt.Errorf("cannot write the archive: %w", err)
		}
		next, err := d.newBase()
		if err == nil {
			d.written <- next
		}
		return err
	}
}

// Written implements archive.Disk.
func (d *DB) Written(wait bool) archive.Base {
	if !wait && len(d.written) == 0 {
		return nil
	}
	select {
	case next := <-d.written:
		return next
	case <-d.failed:
		panic(archive.Failure{Err: d.err})
	}
}

// Checkpoint queues a checkpoint of the layers that have been queued so far. The function that it returns waits until
// that is synced, and returns its folder. The caller must move or remove the folder.
func (d *DB) Checkpoint() (wait func() (dir string, err error)) {
	dir := filepath.Join(d.dir, "checkpoint-"+strconv.FormatUint(d.checkpoints.Add(1), 10))
	done := make(chan error, 1)
	d.jobs <- func() error {
		// Without a log, only what has been flushed is in the files.
		if err := d.db.Flush(); err != nil {
			return err
		}
		// A checkpoint that fails leaves the archive as it was, so it may be tried again.
		done <- d.db.Checkpoint(dir)
		return d.reclaim()
	}
	return sync.OnceValues(func() (string, error) {
		select {
		case err := <-done:
			return dir, err
		case <-d.failed:
			return dir, d.err
		}
	})
}

// Size returns how much of the disk the archive took after its last layer or checkpoint. It never waits for the disk.
func (d *DB) Size() uint64 {
	return d.size.Load()
}

func (d *DB) measure() {
	d.size.Store(d.db.Metrics().DiskSpaceUsage())
}

// Close waits until every base has been closed, and then removes the working folder. After a failure it does not wait,
// since Pebble may be retrying a write for ever.
func (d *DB) Close() error {
	d.cancel()
	close(d.jobs)
	closed := make(chan error, 1)
	go func() {
		<-d.idle
		d.first.Close()
		for len(d.written) > 0 {
			(<-d.written).Close()
		}
		d.users.Wait()
		closed <- d.db.Close()
	}()
	var err error
	select {
	case err = <-closed:
	case <-d.failed:
	}
	if d.dir == "" {
		return err
	}
	if removeErr := d.files.RemoveAll(d.dir); !errors.Is(removeErr, os.ErrNotExist) {
		err = errors.Join(err, removeErr)
	}
	return err
}
