package client

import (
	"context"
	"crypto/sha256"
	"hash"
	"io"

	"github.com/ruchehq/ruche/api"
)

// Download returns a reader of an attachment, as a message or a result gives it. It holds 1 MiB at a time. If the content
// does not have its digest, the reader ends with [ErrDamaged], so trust what it gave only once it has ended with [io.EOF].
func (c *Client) Download(ctx context.Context, file *api.Attachment) io.Reader {
	return c.DownloadInput(ctx, file, 0)
}

// DownloadInput is [Client.Download] for the result of a task's input or child, whose message the caller need not see.
func (c *Client) DownloadInput(ctx context.Context, file *api.Attachment, taskID uint64) io.Reader {
	return newDownload(file, taskID, func(req *api.ReadAttachmentRequest) (*api.ReadAttachmentResponse, error) {
		return c.ReadAttachment(ctx, req)
	})
}

type chunkReader func(*api.ReadAttachmentRequest) (*api.ReadAttachmentResponse, error)

type download struct {
	file *api.Attachment
	next *api.ReadAttachmentRequest
	read chunkReader
	sum  hash.Hash
	// unread is the rest of the last chunk. err is returned once that is used up.
	unread []byte
	err    error
}

func newDownload(file *api.Attachment, inputOf uint64, read chunkReader) *download {
	first := &api.ReadAttachmentRequest{MessageId: file.GetMessageId(), Digest: file.GetDigest(), InputOf: inputOf}
	return &download{file: file, next: first, read: read, sum: sha256.New()}
}

func (d *download) Read(buffer []byte) (int, error) {
	if len(d.unread) == 0 && d.err == nil {
		d.unread, d.err = d.fetch()
	}
	if len(d.unread) == 0 {
		return 0, d.err
	}
	n := copy(buffer, d.unread)
	d.unread = d.unread[n:]
	return n, nil
}

// fetch withholds the last chunk of a damaged file, so that a caller that reads only as far as the size gets the error too.
func (d *download) fetch() ([]byte, error) {
	chunk, err := d.read(d.next)
	if err != nil {
		return nil, err
	}
	d.sum.Write(chunk.Data)
	d.next.Offset += uint64(len(chunk.Data))
	if len(chunk.Data) > 0 && d.next.Offset < chunk.Size {
		return chunk.Data, nil
	}
	if err := checkDigest(d.file, d.sum); err != nil {
		return nil, err
	}
	return chunk.Data, io.EOF
}
