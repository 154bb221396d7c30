// Package eventlog keeps a swarm's latest events in memory, in order of revision, up to a limit on their size.
// It never decodes an event, and knows nothing of who may see one. It is deterministic.
package eventlog

import (
	"encoding/binary"
	"iter"
	"slices"
	"sort"
)

const (
	// overheadBytes is what an event counts against the limit, in addition to its encoding.
	overheadBytes = 64
	chunkBytes    = 8 << 10
	// headerBytes is the size of an event's revision, commit and length.
	headerBytes = 8 + 8 + 4
)

// Event is kept encoded, since there are many and few are ever read.
type Event struct {
	// Commit is the revision of the first event of the same transaction.
	Revision, Commit uint64
	Data             []byte
}

// Buffer holds events back to back, each after its header.
type Buffer []byte

// Append adds an event, and returns the size bytes that the caller must fill with its encoding.
func (b *Buffer) Append(revision, commit uint64, size int) []byte {
	buffer := slices.Grow(*b, headerBytes+size)
	buffer = binary.LittleEndian.AppendUint64(buffer, revision)
	buffer = binary.LittleEndian.AppendUint64(buffer, commit)
	buffer = binary.LittleEndian.AppendUint32(buffer, uint32(size))
	*b = buffer[:len(buffer)+size]
	return (*b)[len(buffer):]
}

// All iterates over the events.
func (b Buffer) All(yield func(Event) bool) {
	for len(b) > 0 {
		e, rest := b.cut()
		if !yield(e) {
			return
		}
		b = rest
	}
}

func (b Buffer) cut() (first Event, rest Buffer) {
	end := headerBytes + binary.LittleEndian.Uint32(b[16:])
	return Event{binary.LittleEndian.Uint64(b), binary.LittleEndian.Uint64(b[8:]), b[headerBytes:end:end]}, b[end:]
}

// Log holds events. The zero value is empty.
type Log struct {
	// Compacted is the revision up to which events have been dropped.
	Compacted uint64
	// ArchivedBytes is the size of the older events that the caller has moved out of the log, and still keeps.
	ArchivedBytes uint64

	// No chunk is empty. Bytes that have been written never change, so a snapshot can share them.
	chunks     []Buffer
	count      int
	bytes      uint64
	lastCommit uint64
}

// Add appends a copy of an event. Its revision must be above all those in the log.
func (l *Log) Add(e Event) {
	last, size := len(l.chunks)-1, headerBytes+len(e.Data)
	if last < 0 || len(l.chunks[last])+size > cap(l.chunks[last]) {
		l.chunks = append(l.chunks, make(Buffer, 0, max(size, chunkBytes)))
		last++
	}
	copy(l.chunks[last].Append(e.Revision, e.Commit, len(e.Data)), e.Data)
	l.count++
	l.bytes += SizeOf(e.Data)
	l.lastCommit = e.Commit
}

// SizeOf returns what an event counts against the limit.
func SizeOf(data []byte) uint64 {
	return overheadBytes + uint64(len(data))
}

// Len returns the number of events in the log.
func (l *Log) Len() int {
	return l.count
}

// Bytes returns the size of all the events, archived ones included.
func (l *Log) Bytes() uint64 {
	return l.bytes + l.ArchivedBytes
}

// First returns the oldest event in the log, which must not be empty.
func (l *Log) First() Event {
	first, _ := l.chunks[0].cut()
	return first
}

// RemoveFirst removes and returns the oldest event in the log, which must not be empty.
func (l *Log) RemoveFirst() Event {
	first, rest := l.chunks[0].cut()
	l.count--
	l.bytes -= SizeOf(first.Data)
	l.chunks[0] = rest
	if len(rest) == 0 {
		l.chunks[0], l.chunks = nil, l.chunks[1:]
	}
	return first
}

// Trim drops the oldest commits until the log is within a limit. It drops each commit whole, and never the latest.
// No event may be archived.
func (l *Log) Trim(maxBytes uint64) {
	for dropping := uint64(0); l.bytes > maxBytes || dropping != 0; {
		first := l.First()
		if first.Commit == l.lastCommit || first.Commit != dropping && l.bytes <= maxBytes {
			return
		}
		dropping, l.Compacted = first.Commit, first.Revision
		l.RemoveFirst()
	}
}

// After returns an iterator over the events past a revision.
func (l *Log) After(revision uint64) iter.Seq[Event] {
	return func(yield func(Event) bool) {
		later := sort.Search(len(l.chunks), func(i int) bool {
			first, _ := l.chunks[i].cut()
			return first.Revision > revision
		})
		for _, chunk := range l.chunks[max(later-1, 0):] {
			for e := range chunk.All {
				if e.Revision > revision && !yield(e) {
					return
				}
			}
		}
	}
}

// RevisionBefore returns the revision to pass to After for the last count events, or for all if there are fewer.
// count must be positive.
func (l *Log) RevisionBefore(count int) uint64 {
	for _, chunk := range slices.Backward(l.chunks) {
		events := slices.Collect(chunk.All)
		if count <= len(events) {
			return events[len(events)-count].Revision - 1
		}
		count -= len(events)
	}
	return l.Compacted
}

// Snapshot returns a copy that may be read while the log changes. It copies no events.
func (l *Log) Snapshot() *Log {
	frozen := *l
	frozen.chunks = slices.Clone(l.chunks)
	return &frozen
}
