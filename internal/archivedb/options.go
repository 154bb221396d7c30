package archivedb

import (
	"fmt"
	"io"
	"runtime"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"
	"github.com/cockroachdb/pebble/v2/vfs"
)

const (
	// Pebble takes its memtables and unflushed batches out of the cache, so the cache must be well above two layers.
	cacheBytes    = 32 << 20
	memTableBytes = 4 << 20
	// Receipts have hashed keys, so each compaction out of level 0 rewrites all of them in the next level. These make
	// that a quarter as frequent as Pebble's defaults would.
	compactAtDepth = 16
	stallAtDepth   = 48
	// Each open table keeps a file and its properties. The limit keeps both from growing with the archive.
	maxOpenFiles = 500
	bloomBits    = 10
)

func (d *DB) options() *pebble.Options {
	o := &pebble.Options{
		FS: d.files, Logger: logger{d}, DisableWAL: true, CacheSize: cacheBytes, MemTableSize: memTableBytes, MaxOpenFiles: maxOpenFiles,
		L0CompactionThreshold: compactAtDepth, L0StopWritesThreshold: stallAtDepth,
		// This is part of the stored format. A later Pebble would otherwise raise it, and a rollback could not read it.
		FormatMajorVersion: pebble.FormatTableFormatV6,
		EventListener: &pebble.EventListener{
			// Pebble would retry for ever, and writes would stall.
			BackgroundError: func(err error) { d.fail(fmt.Errorf("the archive has failed: %w", err)) },
			DataCorruption:  func(info pebble.DataCorruptionInfo) { d.fail(fmt.Errorf("the archive has failed: %w", info.Details)) },
		},
	}
	// The default scheduler wakes ten times a second, in case more compactions may now run at once. Here that limit is always one,
	// and the end of each compaction starts the next.
	o.Experimental.CompactionScheduler = pebble.NewConcurrencyLimitSchedulerWithNoPeriodicGrantingForTest()
	o.CompactionConcurrencyRange = func() (lower, upper int) { return 1, 1 }
	o.Levels[0].FilterPolicy = bloom.FilterPolicy(bloomBits)
	return o
}

func (d *DB) readOnlyOptions() *pebble.Options {
	o := d.options()
	o.ReadOnly, o.ErrorIfNotExists, o.FS = true, true, withoutLock{d.files}
	return o
}

// withoutLock keeps Pebble from creating a lock file in a checkpoint, which nothing ever writes to.
type withoutLock struct {
	vfs.FS
}

func (withoutLock) Lock(string) (io.Closer, error) {
	return io.NopCloser(nil), nil
}

// logger drops Pebble's notes. Each of its errors also reaches the event listener, or the caller.
type logger struct {
	db *DB
}

func (logger) Infof(string, ...any)  {}
func (logger) Errorf(string, ...any) {}

// Fatalf must not return. By default it would end the process with no advice.
func (l logger) Fatalf(format string, args ...any) {
	for _, arg := range args {
		// The error's own type tells a full disk from damage.
		if cause, ok := arg.(error); ok {
			l.db.fail(fmt.Errorf("the archive has failed: %w", cause))
		}
	}
	l.db.fail(fmt.Errorf("the archive has failed: "+format, args...))
	runtime.Goexit()
}
