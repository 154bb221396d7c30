package fsm

import (
	"iter"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/fsm/internal/eventlog"
	"github.com/ruchehq/ruche/internal/store"
)

// A swarm's latest events are in memory, where watchers that keep up find them. Older ones move to the archive in chunks,
// and are dropped a chunk at a time.

const (
	eventsInChunk = 512
	// maxChunksMoved bounds the work of one commit, after an upgrade or a lowered limit. It covers more events than a commit can have.
	maxChunksMoved = 128
)

func eventChunkKey(swarm string, revision uint64) string {
	return join(swarm, idKey(revision))
}

// trimEvents keeps the swarm's events within its limit. Memory keeps as many as a request can ask to go back.
func (t *tx) trimEvents(log *eventlog.Log) {
	limit := t.limits().EventBytes
	for range maxChunksMoved {
		if log.ArchivedBytes == 0 || log.Bytes() <= limit || !t.dropEventChunk(log) {
			break
		}
	}
	if log.ArchivedBytes == 0 {
		log.Trim(limit)
	}
	for moved := 0; moved < maxChunksMoved && log.Len() >= maxBack+eventsInChunk; moved++ {
		t.archiveEvents(log, eventsInChunk)
	}
}

func (t *tx) archiveEvents(log *eventlog.Log, count int) {
	chunk := &store.EventChunk{Swarm: t.swarm, Events: make([][]byte, count)}
	for i := range chunk.Events {
		e := log.RemoveFirst()
		chunk.Events[i], chunk.Revision, chunk.Commit = e.Data, e.Revision, e.Commit
		log.ArchivedBytes += eventlog.SizeOf(e.Data)
	}
	t.eventChunks.Put(chunk)
}

// dropEventChunk drops the oldest chunk, unless it holds events of the commit that is being published.
func (t *tx) dropEventChunk(log *eventlog.Log) (dropped bool) {
	for chunk := range t.eventChunksAfter(log.Compacted) {
		if chunk.Commit > t.startRevision {
			return false
		}
		log.ArchivedBytes -= sizeOfEvents(chunk)
		log.Compacted = chunk.Revision
		t.eventChunks.Remove(chunk)
		return true
	}
	return false
}

func sizeOfEvents(chunk *store.EventChunk) (bytes uint64) {
	for _, data := range chunk.Events {
		bytes += eventlog.SizeOf(data)
	}
	return bytes
}

func (t *tx) eventChunksAfter(revision uint64) iter.Seq[*store.EventChunk] {
	return func(yield func(*store.EventChunk) bool) {
		t.eventChunks.AscendPrefix(join(t.swarm, ""), eventChunkKey(t.swarm, revision+1), yield)
	}
}

// eventsPast iterates over the swarm's events past a revision, wherever they are.
func (t *tx) eventsPast(log *eventlog.Log, revision uint64) iter.Seq[eventlog.Event] {
	if log.ArchivedBytes == 0 || log.Len() > 0 && log.First().Revision <= revision {
		return log.After(revision)
	}
	return func(yield func(eventlog.Event) bool) {
		for chunk := range t.eventChunksAfter(revision) {
			for _, data := range chunk.Events {
				e := mustDecode(data, &api.Event{})
				if e.Revision > revision && !yield(eventlog.Event{Revision: e.Revision, Commit: e.Commit, Data: data}) {
					return
				}
			}
		}
		log.After(revision)(yield)
	}
}

func isValidEventChunk(chunk *store.EventChunk) bool {
	return !slices.ContainsFunc(chunk.Events, func(data []byte) bool { return proto.Unmarshal(data, &api.Event{}) != nil })
}
