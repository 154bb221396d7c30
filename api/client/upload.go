package client

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"
	"net/http"
	"time"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/sleep"
	"github.com/ruchehq/ruche/internal/wire"
)

// chunkBytes is the most that one upload or append sends. Larger commands would delay other calls.
const chunkBytes = 256 << 10

// uploadRenewalInterval is well within the 10 minutes for which the cluster keeps an idle upload.
var uploadRenewalInterval = 2 * time.Minute

// Upload is a file that the cluster holds until it is attached, or until [Upload.Close].
type Upload struct {
	// Attachment goes in the Attachments of a Send or a Finish. Its ContentType is a guess from the first bytes.
	Attachment *api.Attachment

	client       *Client
	id           uint64
	stopRenewing context.CancelFunc
	// outlastsOutages keeps each chunk trying until its context ends, and not only for [Config.Timeout].
	outlastsOutages bool
}

// Upload streams up to 100 MiB to the cluster, through lost replies and elections, as a file of this name. If it
// fails, the cluster drops what it has received. Close the upload once it has been attached, or is no longer wanted.
func (c *Client) Upload(ctx context.Context, name string, content io.Reader) (*Upload, error) {
	u := &Upload{Attachment: &api.Attachment{Name: name}, client: c}
	if err := u.start(ctx, content); err != nil {
		return nil, err
	}
	return u, nil
}

func (u *Upload) start(ctx context.Context, content io.Reader) error {
	if err := wire.CheckAttachmentNames(u.Attachment.Name); err != nil {
		return err
	}
	size, err := knownSize(content)
	if err != nil {
		return err
	}
	if size > wire.MaxAttachmentBytes {
		return wire.AttachmentTooLarge(u.Attachment.Name)
	}
	if err := u.client.require(ctx, api.FeatureAttachments, "an attachment"); err != nil {
		return err
	}
	// Only the reply to the first chunk says which upload to cancel, so the calls outlast ctx for a moment.
	sending, done := withDelayedCancel(ctx, time.Second, context.Canceled)
	defer done()
	if err := u.sendChunks(ctx, sending, content); err != nil {
		// If the cluster cannot be reached, it drops the upload by itself.
		_ = u.cancel(sending)
		return err
	}
	var renewing context.Context
	renewing, u.stopRenewing = context.WithCancel(u.client.ctx)
	go u.renew(renewing, u.Attachment.Size, uploadRenewalInterval)
	return nil
}

// knownSize returns how much is left to read, or 0 if only reading would tell.
func knownSize(content io.Reader) (int64, error) {
	switch content := content.(type) {
	case interface{ Len() int }:
		return int64(content.Len()), nil
	case io.Seeker:
		position, cannotTell := content.Seek(0, io.SeekCurrent)
		end, cannotSeek := content.Seek(0, io.SeekEnd)
		if cannotTell == nil && cannotSeek == nil {
			_, err := content.Seek(position, io.SeekStart)
			return end - position, err
		}
	}
	return 0, nil
}

// sendChunks stops between chunks when ctx ends, and makes its calls under sending.
func (u *Upload) sendChunks(ctx, sending context.Context, content io.Reader) error {
	file, sum := u.Attachment, sha256.New()
	var chunk bytes.Buffer
	for last := false; !last; {
		chunk.Reset()
		// io.ReadFull would not tell the end of the content from a source that broke off with ErrUnexpectedEOF.
		n, err := chunk.ReadFrom(io.LimitReader(content, chunkBytes))
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case err != nil:
			return fmt.Errorf("read the attachment %q: %w", file.Name, err)
		case file.Size+uint64(n) > wire.MaxAttachmentBytes:
			return wire.AttachmentTooLarge(file.Name)
		case file.Size == 0:
			file.ContentType = http.DetectContentType(chunk.Bytes())
		}
		last = n < chunkBytes
		sum.Write(chunk.Bytes())
		req := &api.UploadAttachmentRequest{UploadId: u.id, Offset: file.Size, Data: chunk.Bytes(), Last: last}
		res := &api.UploadAttachmentResponse{}
		if err := (&call{client: u.client, req: req, ignoresTimeout: u.outlastsOutages}).asCommand(sending, res); err != nil {
			return err
		}
		u.id, file.Size, file.Digest = res.UploadId, res.Size, res.Digest
	}
	return checkDigest(file, sum)
}

// ErrDamaged matches the error of an upload or a download whose bytes do not have their digest.
var ErrDamaged = errors.New("ruche: the attachment was damaged on its way")

func checkDigest(file *api.Attachment, sum hash.Hash) error {
	if got := fmt.Sprintf("sha256:%x", sum.Sum(nil)); got != file.Digest {
		return fmt.Errorf("%w: %q has the digest %s here, and %s in the cluster", ErrDamaged, file.Name, got, file.Digest)
	}
	return nil
}

// renew keeps the upload from expiring, since a handler may run for hours after it has attached a file.
func (u *Upload) renew(ctx context.Context, size uint64, interval time.Duration) {
	for sleep.For(ctx, interval) {
		_, err := u.client.UploadAttachment(ctx, &api.UploadAttachmentRequest{UploadId: u.id, Offset: size, Last: true})
		if err != nil && !isTransient(err) {
			return
		}
	}
}

// Close drops the upload, unless it has been attached. If it fails, the cluster drops the upload within 10 minutes.
func (u *Upload) Close(ctx context.Context) error {
	u.stopRenewing()
	return u.cancel(ctx)
}

func (u *Upload) cancel(ctx context.Context) error {
	if u.id == 0 {
		return nil
	}
	ctx, stop := context.WithTimeout(ctx, closeTimeout)
	defer stop()
	_, err := u.client.CancelUpload(ctx, &api.CancelUploadRequest{UploadId: u.id})
	if api.ReasonOf(err) == api.ReasonNotFound {
		return nil
	}
	return err
}
