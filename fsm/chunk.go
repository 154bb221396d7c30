package fsm

import (
	"github.com/ruchehq/ruche/fsm/internal/table"
	"github.com/ruchehq/ruche/internal/store"
)

// A task's output, an upload and a large result are streams of chunks. A chunk's key ends with the offset of its end,
// so one seek finds the chunk that holds any offset.

// maxChunkBytes bounds one chunk of an upload, and about what one read of a stream returns.
const maxChunkBytes = 1 << 20

func streamPrefix(swarm string, stream uint64) string {
	return join(swarm, idKey(stream))
}

func endOf(c *store.Chunk) uint64 {
	return c.Offset + uint64(len(c.Data))
}

func chunkKey(c *store.Chunk) string {
	return streamPrefix(c.Swarm, c.Stream) + idKey(endOf(c))
}

// eachChunk visits a stream's chunks from an offset on, until visit returns false. start is where the offset is in the chunk's data.
func (t *tx) eachChunk(chunks *table.Table[string, store.Chunk], stream, offset uint64, visit func(c *store.Chunk, start int) bool) {
	prefix := streamPrefix(t.swarm, stream)
	chunks.AscendPrefix(prefix, prefix+idKey(offset+1), func(c *store.Chunk) bool {
		return visit(c, int(max(offset, c.Offset)-c.Offset))
	})
}
