package client

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/wire"
)

var errAttachInStep = errors.New("a step cannot attach a file, since a rerun skips the step; attach it afterwards")

// Attach uploads a file now, as [Client.Upload] does, and attaches it to the task's result if this attempt completes or fails
// the task. After a retry or a suspension the file is dropped, and the next run attaches its own. A result has up to 16.
//
// If the file is refused, as for its name or at the swarm's quota, a handler that returns the error makes its task dead at once.
func (t *Task) Attach(ctx context.Context, name string, content io.Reader) error {
	if t.stepOf(ctx) != nil {
		return deadEnd(errAttachInStep)
	}
	if err := t.run.admit(ctx); err != nil {
		return err
	}
	defer t.run.active.Done()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	defer context.AfterFunc(t.working, stop)()

	upload := &Upload{Attachment: &api.Attachment{Name: name}, client: t.lease.client, outlastsOutages: true}
	if err := t.attached.add(upload); err != nil {
		return deadEnd(err)
	}
	err := upload.start(ctx, content)
	if err != nil {
		t.attached.remove(upload)
	}
	if api.ReasonOf(err) == api.ReasonQuotaExceeded {
		// Each retry would pay for the work again, and history frees its room only slowly.
		return deadEnd(err)
	}
	return deadEndIfRefused(err)
}

// Download is [Client.Download] for an attachment of the task's message, of one of its inputs or of one of its children.
// It waits out an outage, so that this costs the task no attempt.
func (t *Task) Download(ctx context.Context, file *api.Attachment) io.Reader {
	return newDownload(file, t.Id, func(req *api.ReadAttachmentRequest) (chunk *api.ReadAttachmentResponse, err error) {
		err = t.retry(ctx, func() error {
			chunk, err = t.lease.client.ReadAttachment(ctx, req)
			return err
		})
		return chunk, err
	})
}

// resultFiles holds the uploads for one attempt's result. Once the run has ended, all are whole and none is added.
type resultFiles struct {
	mu      sync.Mutex
	uploads []*Upload
}

// add refuses an upload that would have the task's outcome refused.
func (f *resultFiles) add(upload *Upload) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	var names []string
	for _, earlier := range f.uploads {
		names = append(names, earlier.Attachment.Name)
	}
	if err := wire.CheckAttachmentNames(append(names, upload.Attachment.Name)...); err != nil {
		return err
	}
	f.uploads = append(f.uploads, upload)
	return nil
}

func (f *resultFiles) remove(upload *Upload) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.uploads = slices.DeleteFunc(f.uploads, func(each *Upload) bool { return each == upload })
}

func (f *resultFiles) list() (files []*api.Attachment) {
	for _, upload := range f.uploads {
		files = append(files, upload.Attachment)
	}
	return files
}

// close drops the uploads that the outcome did not attach.
func (f *resultFiles) close(ctx context.Context) {
	ctx, stop := context.WithTimeout(ctx, closeTimeout)
	defer stop()
	for _, upload := range f.uploads {
		// If the cluster cannot be reached, it drops the upload by itself.
		_ = upload.Close(ctx)
	}
}
