package gateway

import (
	"context"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"github.com/a2aproject/a2a-go/v2/a2a"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
)

// Files and output that are too large for a reply are at files/MESSAGE/DIGEST and files/TASK/output-OFFSET, under the
// agent's URL. They need the caller's token, like the task.

const (
	downloadPrefix = "files/"
	outputPrefix   = "output-"
	typeBinary     = "application/octet-stream"
)

func (a *agent) fileURL(f *api.Attachment) a2a.URL {
	return a2a.URL(fmt.Sprintf("%s%s%d/%s", a.url, downloadPrefix, f.MessageId, f.Digest))
}

func (a *agent) outputURL(task a2a.TaskID, offset int) a2a.URL {
	return a2a.URL(fmt.Sprintf("%s%s%s/%s%d", a.url, downloadPrefix, task, outputPrefix, offset))
}

func (a *agent) serveDownload(path string) *api.Error {
	ctx := a.req.Context()
	message, name, _ := strings.Cut(path, "/")
	id, refusal := parseTaskID(a2a.TaskID(message))
	if refusal != nil {
		return refusal
	}
	offset, isOutput := strings.CutPrefix(name, outputPrefix)
	view, refusal := a.view(ctx, &store.GetA2ATaskRequest{TaskId: id, OrQuestion: !isOutput})
	if refusal != nil {
		return refusal
	}
	if !isOutput {
		return a.download(0, func(offset uint64) ([]byte, uint64, *api.Error) {
			chunk, refusal := a.readFile(ctx, id, name, offset)
			return chunk.Data, chunk.Size, refusal
		})
	}
	start, err := strconv.ParseUint(offset, 10, 64)
	if err != nil || start > view.OutputBytes {
		return refuse.Invalid("task %d has %d bytes of output, and no offset %s", id, view.OutputBytes, refuse.Quote(offset))
	}
	return a.download(start, func(offset uint64) ([]byte, uint64, *api.Error) {
		text, refusal := a.readOutput(ctx, view.DeliveryId, offset)
		return []byte(text), view.OutputBytes, refusal
	})
}

// download sends what read gives, from an offset up to the size that read reports.
func (a *agent) download(offset uint64, read func(offset uint64) (data []byte, size uint64, _ *api.Error)) *api.Error {
	data, size, refusal := read(offset)
	if refusal != nil {
		return refusal
	}
	// The console shares this origin, so a browser must never show a worker's file as a page.
	a.reply.Header().Set("Content-Type", typeBinary)
	a.reply.Header().Set("Content-Disposition", "attachment")
	a.reply.Header().Set("Content-Length", fmt.Sprint(size-offset))
	for {
		written, err := a.reply.Write(data[:min(uint64(len(data)), size-offset)])
		offset += uint64(written)
		if err != nil || offset == size {
			return nil
		}
		data, _, refusal = read(offset)
		if refusal != nil {
			// The status has been sent, so only a broken reply can tell the caller.
			panic(http.ErrAbortHandler)
		}
	}
}

func (a *agent) readFile(ctx context.Context, messageID uint64, digest string, offset uint64) (*api.ReadAttachmentResponse, *api.Error) {
	chunk := &api.ReadAttachmentResponse{}
	return chunk, a.call(ctx, &api.ReadAttachmentRequest{MessageId: messageID, Digest: digest, Offset: offset}, chunk)
}

// readOutput returns the next part of a task's output, from exactly that offset.
func (a *agent) readOutput(ctx context.Context, deliveryID, offset uint64) (string, *api.Error) {
	read := &api.ReadOutputResponse{}
	refusal := a.call(ctx, &api.ReadOutputRequest{DeliveryId: deliveryID, Offset: offset}, read)
	var text strings.Builder
	for _, chunk := range read.Chunks {
		// The cluster goes back to the start of a character.
		text.WriteString(chunk.Text[max(offset, chunk.Offset)-chunk.Offset:])
	}
	return text.String(), refusal
}
