package fsm

import (
	"slices"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/fsm/internal/table"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
	"github.com/ruchehq/ruche/internal/wire"
)

// A swarm stores each content once, as a blob. Messages, results and late results name it by its digest. No count of
// them is stored: a blob is dropped when the indexes show that nothing names it.

// contentBy names a content together with an agent that has uploaded or attached it.
func contentBy(swarm, digest, agent string) name {
	return name{swarm, join(digest, agent)}
}

// carrier is a record that has attachments. They are read through its message, and a late result counts as its own message.
type carrier struct {
	swarm, author string
	messageID, id uint64
	attachments   []*store.Attachment
}

func (m *machine) indexAttachments() {
	m.indexUploads()
	m.attachedTo, m.attachedBy = newTiered(m, spaceAttachedTo, name.joined), newTiered(m, spaceAttachedBy, name.joined)
	indexCarriers(m, m.messages, (*store.Message).GetAttachments, func(msg *store.Message) carrier {
		return carrier{msg.Swarm, msg.Sender, msg.Id, msg.Id, msg.Attachments}
	})
	indexCarriers(m, m.deliveries, (*store.Delivery).GetAttachments, func(d *store.Delivery) carrier {
		return carrier{d.Swarm, d.Holder, d.MessageId, d.Id, d.Attachments}
	})
	indexCarriers(m, m.conflicts, (*store.Conflict).GetAttachments, func(c *store.Conflict) carrier {
		return carrier{c.Swarm, c.Author, c.Id, c.Id, c.Attachments}
	})
}

func indexCarriers[R any](m *machine, t *table.Table[uint64, R], attachmentsOf func(*R) []*store.Attachment, carrierOf func(*R) carrier) {
	hook := func(x *table.Index[name], ownerOf func(c carrier, digest string) name) table.Hook[R] {
		return table.TieredMultiHook(x, t, func(record *R) (positions []table.Position[name]) {
			c := carrierOf(record)
			for _, a := range c.attachments {
				if p := table.At(ownerOf(c, a.Digest), c.messageID, c.id); !slices.Contains(positions, p) {
					positions = append(positions, p)
				}
			}
			return positions
		})
	}
	to := hook(m.attachedTo, func(c carrier, digest string) name { return name{c.swarm, digest} })
	by := hook(m.attachedBy, func(c carrier, digest string) name { return contentBy(c.swarm, digest, c.author) })
	t.OnChange(func(old, next *R) {
		if len(attachmentsOf(old))+len(attachmentsOf(next)) > 0 {
			to(old, next)
			by(old, next)
		}
	})
}

func (t *tx) blob(digest string) *store.Blob {
	return t.blobs.Get(join(t.swarm, digest))
}

// checkAttachments returns the attachments that a request gives, if the caller may attach their contents.
func (t *tx) checkAttachments(given []*api.Attachment) (attachments []*store.Attachment, err *api.Error) {
	var names []string
	for _, a := range given {
		names = append(names, a.Name)
	}
	if err := wire.CheckAttachmentNames(names...); err != nil {
		return nil, err
	}
	for _, a := range given {
		t.meter.Charge(4 * table.WriteCost)
		if err := t.checkSize("an attachment's content type", a.ContentType); err != nil {
			return nil, err
		}
		if !t.mayAttach(a) {
			return nil, refuse.With(api.ReasonNotFound, "%s has no upload or message with the digest %s; upload the file %s first",
				t.actor, refuse.Quote(a.Digest), refuse.Quote(a.Name))
		}
		attachments = append(attachments, &store.Attachment{
			Name: a.Name, ContentType: a.ContentType, Digest: a.Digest, Size: t.blob(a.Digest).GetSize(),
		})
	}
	return attachments, nil
}

func (t *tx) mayAttach(a *api.Attachment) bool {
	own := contentBy(t.swarm, a.Digest, t.actor)
	if len(a.Digest) != len(digestPrefix)+64 {
		return false
	}
	return t.uploadsWith.Has(own) || t.attachedBy.Has(own) || t.isOnMessage(a.Digest, a.MessageId) && t.seesCarrier(a.MessageId)
}

// seesCarrier reports whether the caller may see the message or the late result that has this id.
func (t *tx) seesCarrier(id uint64) bool {
	if message := t.messages.Get(id); message != nil {
		return t.seesMessage(message)
	}
	_, err := t.findConflict(id)
	return err == nil
}

func (t *tx) isOnMessage(digest string, messageID uint64) bool {
	found := t.attachedTo.AtOrAfter(name{t.swarm, digest}, messageID)
	return found.ID != 0 && found.Rank == messageID
}

// endUploads removes the caller's uploads of attachments that a record now holds.
func (t *tx) endUploads(attachments []*store.Attachment) {
	for _, a := range attachments {
		if u := t.uploads.Get(t.uploadsWith.First(contentBy(t.swarm, a.Digest, t.actor)).ID); u != nil {
			t.uploads.Remove(u)
		}
	}
}

// releaseAttachments must be called once a record no longer holds some attachments.
func (t *tx) releaseAttachments(attachments []*store.Attachment) {
	for _, a := range attachments {
		t.meter.Charge(4 * table.WriteCost)
		t.releaseContent(a.Digest)
	}
}

// releaseContent drops a blob if nothing names it any more.
func (t *tx) releaseContent(digest string) {
	content := name{t.swarm, digest}
	if blob := t.blob(digest); blob != nil && !t.attachedTo.Has(content) && !t.uploadsWith.Has(content) {
		t.blobs.Remove(blob)
		t.dropChunks(blob.Stream)
	}
}

func showAttachments(attachments []*store.Attachment, messageID uint64) (shown []*api.Attachment) {
	for _, a := range attachments {
		shown = append(shown, &api.Attachment{Name: a.Name, ContentType: a.ContentType, Digest: a.Digest, Size: a.Size, MessageId: messageID})
	}
	return shown
}

func attachmentBytes(attachments []*store.Attachment) (size int64) {
	for _, a := range attachments {
		size += sizeOf(a.Name, a.ContentType, a.Digest)
	}
	return size
}

func (t *tx) readAttachment(req *api.ReadAttachmentRequest) (*api.ReadAttachmentResponse, *api.Error) {
	if !t.mayReadAttachment(req) {
		return nil, refuse.With(api.ReasonNotFound,
			"there is no message %d with the attachment %s that %s may see, or it has been dropped; give the attachment's messageId and digest",
			req.MessageId, refuse.Quote(req.Digest), t.actor)
	}
	blob := t.blob(req.Digest)
	if req.Offset > blob.Size {
		return nil, refuse.Invalid("offset is %d, and the attachment has %d bytes", req.Offset, blob.Size)
	}
	response := &api.ReadAttachmentResponse{Size: blob.Size}
	t.eachChunk(t.uploaded, blob.Stream, req.Offset, func(c *store.Chunk, start int) bool {
		rest := c.Data[start:]
		response.Data = append(response.Data, rest[:min(len(rest), maxChunkBytes-len(response.Data))]...)
		return len(response.Data) < maxChunkBytes && t.meter.UnderSoftLimit()
	})
	return response, nil
}

func (t *tx) mayReadAttachment(req *api.ReadAttachmentRequest) bool {
	if !t.isOnMessage(req.Digest, req.MessageId) {
		return false
	}
	if t.seesCarrier(req.MessageId) {
		return true
	}
	message := t.messages.Get(req.MessageId)
	task, err := t.findTask(req.InputOf)
	if message == nil || err != nil {
		return false
	}
	isChild := message.Parent == task.Id && !message.FollowUp
	if !isChild && firstFrom(t.givenPrerequisites(task), message.Id) != message.Id && firstFrom(task.Inputs, message.Id) != message.Id {
		return false
	}
	// An input gives away only the results. In the index, they come after the message itself.
	return t.attachedTo.AtOrBefore(name{t.swarm, req.Digest}, message.Id).ID != message.Id
}
