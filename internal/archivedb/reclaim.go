package archivedb

import (
	"bytes"
	"context"
	"fmt"
	"slices"

	"github.com/ruchehq/ruche/internal/archive"
)

// Pebble compacts as it is written to, and gives no weight to the deletions that it has just flushed. On a full disk, where
// new data is refused, a purge would therefore free nothing. So a range that has lost much is compacted on purpose.

const (
	minReclaimBytes = 64 << 20
	// A range is left to Pebble if it keeps over maxKeptRatio times as much as it has lost.
	maxKeptRatio = 8
	// CompactionShare says how much of the disk must stay free for compactions: one part in so many of the archive's size.
	// The files that they replace stay until the next checkpoint.
	CompactionShare = 10
)

// deletions is what one space has lost since it was last compacted on purpose.
type deletions struct {
	first, last []byte
	bytes       int64
}

func (d *deletions) include(key []byte) {
	if d.first == nil || bytes.Compare(key, d.first) < 0 {
		d.first = append(d.first[:0], key...)
	}
	if bytes.Compare(key, d.last) > 0 {
		d.last = append(d.last[:0], key...)
	}
}

// reclaim starts to compact the ranges that are worth it, unless the last such compaction is still running.
func (d *DB) reclaim() error {
	if d.reclaiming.Load() {
		return nil
	}
	var ranges []deletions
	room := max(int64(d.Size()/CompactionShare), minReclaimBytes)
	for space := range archive.Spaces {
		lost := d.deletions[space]
		if lost.bytes < minReclaimBytes || lost.first == nil {
			continue
		}
		onDisk, err := d.db.EstimateDiskUsage(lost.first, lost.last)
		if err != nil {
			return err
		}
		kept := max(int64(onDisk)-lost.bytes, 0)
		if kept <= min(room, maxKeptRatio*lost.bytes) {
			room -= kept
			ranges, d.deletions[space] = append(ranges, lost), deletions{}
		}
	}
	if len(ranges) > 0 {
		d.reclaiming.Store(true)
		d.users.Go(func() { d.compact(d.ctx, ranges) })
	}
	return nil
}

func (d *DB) compact(ctx context.Context, ranges []deletions) {
	defer d.reclaiming.Store(false)
	for _, r := range ranges {
		err := d.db.Compact(ctx, r.first, append(slices.Clip(r.last), 0), true)
		if ctx.Err() != nil {
			return
		}
		if err != nil {
			d.fail(fmt.Errorf("the archive has failed: %w", err))
			return
		}
	}
}
