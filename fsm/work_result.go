package fsm

import (
	"strings"

	"github.com/ruchehq/ruche/internal/store"
)

// A delivery holds only the start of a large result, and the rest is a stream of one chunk. Many requests go through all
// of a message's deliveries, and could not afford to read their results.

// setResult gives a copied delivery what its holder has reported.
func (t *tx) setResult(d *store.Delivery, result string, attachments []*store.Attachment) {
	d.Result, d.Attachments = result, attachments
	if len(result) > t.rules().maxInlineBody {
		d.Result, d.ResultStream = strings.Clone(startOfResult(result)), t.nextSerial()
		t.uploaded.Put(&store.Chunk{Swarm: t.swarm, Stream: d.ResultStream, Data: []byte(result[len(d.Result):])})
	}
}

// startOfResult returns the part of a result that an attempt's history keeps.
func startOfResult(result string) string {
	return strings.ToValidUTF8(result[:min(len(result), maxCauseBytes)], "")
}

func (m *machine) resultOf(d *store.Delivery) string {
	result := d.Result
	if d.ResultStream != 0 {
		prefix := streamPrefix(d.Swarm, d.ResultStream)
		m.uploaded.AscendPrefix(prefix, prefix, func(c *store.Chunk) bool {
			result += string(c.Data)
			return false
		})
	}
	return result
}

// clearResult is for a copied delivery. Saving it then releases what the result held.
func clearResult(d *store.Delivery) {
	d.Result, d.ResultStream, d.Attachments = "", 0, nil
}

// releaseResult must be called once a delivery's result has been cleared or dropped. d is the delivery as it was.
func (t *tx) releaseResult(d *store.Delivery) {
	t.releaseAttachments(d.GetAttachments())
	if d.GetResultStream() != 0 {
		t.dropChunks(d.ResultStream)
	}
}
