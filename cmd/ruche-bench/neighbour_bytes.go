package main

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"io"
	"math/rand/v2"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
)

// These cases store more bytes than a node's memory should hold.

func (h *heavyRun) queueLargeBodies(ctx context.Context) error {
	const callers = 4
	a, body := h.defaultAgent, filler[:1<<20]
	lease, err := a.Lease(ctx, nil)
	if err != nil {
		return err
	}
	send := func(ctx context.Context, _ int) error {
		_, err := a.Send(ctx, &api.SendRequest{To: toHeavyQueue(), Body: body})
		return err
	}
	finish := func(ctx context.Context, _ int) error {
		task, err := a.takeOne(ctx, &api.TakeRequest{Meta: lease.Meta(), Queue: heavyQueue})
		if err != nil {
			return err
		}
		_, err = a.Finish(ctx, completion(task))
		return cmp.Or(err, expect("the body", task.Body, body))
	}
	return inOrder(
		func() error { return h.operation(func() error { return forEach(ctx, h.size, callers, send) }) },
		func() error { return h.operation(func() error { return forEach(ctx, h.size, callers, finish) }) },
		func() error {
			return h.expectCounts(ctx, &api.Counts{Completed: uint64(h.size), Total: uint64(h.size)})
		},
	)
}

func (h *heavyRun) attach(ctx context.Context) error {
	return h.withFleet(ctx, 4, func(f fleet) error {
		return h.operation(func() error {
			return forEach(ctx, len(f), len(f), func(ctx context.Context, i int) error {
				return attachAndDownload(ctx, f[i], io.LimitReader(rand.NewChaCha8([32]byte{byte(i)}), int64(h.size)<<10))
			})
		})
	})
}

func attachAndDownload(ctx context.Context, c *client.Client, content io.Reader) error {
	sent, received := sha256.New(), sha256.New()
	upload, err := c.Upload(ctx, "file", io.TeeReader(content, sent))
	if err != nil {
		return err
	}
	message, err := c.Send(ctx, &api.SendRequest{To: toHeavyQueue(), Attachments: []*api.Attachment{upload.Attachment}})
	if err := cmp.Or(err, upload.Close(ctx)); err != nil {
		return err
	}
	_, err = io.Copy(received, c.Download(ctx, &api.Attachment{
		MessageId: message.MessageId, Digest: upload.Attachment.Digest, Size: upload.Attachment.Size,
	}))
	return cmp.Or(err, expect("the download's match", bytes.Equal(sent.Sum(nil), received.Sum(nil)), true))
}
