package archivedb

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/cockroachdb/pebble/v2"

	"github.com/ruchehq/ruche/internal/archive"
)

// summaryKey sorts after every space.
var summaryKey = []byte{archive.Spaces}

// summary is stored with each layer.
type summary struct {
	Totals archive.Totals
	// MaxRank is at or above every rank in each space. Most ranks are revisions or times, so most entries come after all
	// the others, and can be written and looked for without a seek.
	MaxRank [archive.Spaces]uint64
}

func readSummary(db *pebble.DB) (s summary, err error) {
	value, closer, err := db.Get(summaryKey)
	if errors.Is(err, pebble.ErrNotFound) {
		return s, nil
	} else if err != nil {
		return s, err
	}
	defer closer.Close()
	if _, err := binary.Decode(value, binary.LittleEndian, &s); err != nil {
		return s, fmt.Errorf("its summary cannot be read: %w", err)
	}
	return s, nil
}

// layerWriter turns one layer into one batch.
type layerWriter struct {
	batch *pebble.Batch
	// pages reads the lists as they were before the layer.
	pages      *base
	deletions  *[archive.Spaces]deletions
	key, value []byte
	merged     []archive.Entry
}

func (d *DB) writeLayer(layer *archive.Layer) (err error) {
	defer archive.Recover(&err)
	pages, err := d.newBase()
	if err != nil {
		return err
	}
	defer pages.Close()
	w := &layerWriter{batch: d.db.NewBatch(), pages: pages, deletions: &d.deletions}
	defer w.batch.Close()
	var list []archive.Entry
	for space := range archive.Space(archive.Spaces) {
		for change := range layer.Changes(space) {
			if space < archive.FirstList {
				w.put(space, change.Key, change.Value)
				continue
			}
			if len(list) > 0 && list[0].Owner != change.Owner {
				w.changeList(space, list)
				list = list[:0]
			}
			list = append(list, change)
			d.summary.MaxRank[space] = max(d.summary.MaxRank[space], change.Rank)
		}
		w.changeList(space, list)
		list = list[:0]
		d.deletions[space].bytes += layer.Deleted[space]
	}
	d.summary.Totals = layer.Totals
	encoded, err := binary.Append(nil, binary.LittleEndian, &d.summary)
	return errors.Join(err, w.batch.Set(summaryKey, encoded, nil), w.batch.Commit(pebble.NoSync))
}

// put sets a key, or deletes it if value is nil.
func (w *layerWriter) put(space archive.Space, key archive.Key, value []byte) {
	w.key = appendKey(w.key[:0], space, key)
	// A batch that is not indexed has no way to fail.
	if value == nil {
		_ = w.batch.Delete(w.key, nil)
		w.deletions[space].include(w.key)
	} else {
		_ = w.batch.Set(w.key, value, nil)
	}
}

// changeList rewrites each page of one list that the changes touch. Those past its last page get new pages.
func (w *layerWriter) changeList(space archive.Space, changes []archive.Entry) {
	for len(changes) > 0 {
		page, count := w.pages.pageFor(space, changes[0].Key), len(changes)
		if len(page) > 0 {
			last := page[len(page)-1].Key
			count, _ = slices.BinarySearchFunc(changes, last.Next(), compareWithKey)
			w.put(space, last, nil)
		}
		w.merged = merge(w.merged[:0], page, changes[:count])
		for rest := w.merged; len(rest) > 0; {
			length := pageLength(rest)
			w.value = appendPage(w.value[:0], rest[:length])
			w.put(space, rest[length-1].Key, w.value)
			rest = rest[length:]
		}
		changes = changes[count:]
	}
}

func compareWithKey(e archive.Entry, key archive.Key) int {
	return e.Compare(key)
}

// merge appends a page's entries, with the changes made.
func merge(merged, page, changes []archive.Entry) []archive.Entry {
	for _, change := range changes {
		for ; len(page) > 0 && page[0].Compare(change.Key) <= 0; page = page[1:] {
			if page[0].Key != change.Key {
				merged = append(merged, page[0])
			}
		}
		if change.Value != nil {
			merged = append(merged, change)
		}
	}
	return append(merged, page...)
}
