package fsm

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/fsm/internal/table"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
	"github.com/ruchehq/ruche/internal/wire"
)

// An upload is a command for each chunk, so other calls go on between them. The cluster works out the digest itself, and
// always takes the whole file. So a caller can neither attach a content that it does not have, nor learn who else has it.

const (
	maxAttachmentBytes = wire.MaxAttachmentBytes
	// uploadTTL is on the cluster clock, so that an outage breaks no upload.
	uploadTTL = 10 * time.Minute
	// maxUploads bounds a caller's uploads that have not been attached.
	maxUploads   = 1000
	digestPrefix = "sha256:"
)

// resumableHash is what crypto/sha256 implements. Go keeps the encoding of its state the same in every version.
type resumableHash interface {
	Write([]byte) (int, error)
	Sum([]byte) []byte
	MarshalBinary() ([]byte, error)
	UnmarshalBinary([]byte) error
}

func (m *machine) indexUploads() {
	m.uploadsIn = table.IndexBy(m.uploads, func(u *store.Upload) table.Position[string] { return byID(u.Swarm, u.Serial) })
	m.uploadsOf = table.IndexBy(m.uploads, func(u *store.Upload) table.Position[name] { return byID(name{u.Swarm, u.Agent}, u.Serial) })
	m.uploadEnds = table.IndexBy(m.uploads, func(u *store.Upload) table.Position[noOwner] {
		return table.At(noOwner{}, uint64(u.EndsNs), u.Serial)
	})
	m.uploadsWith = table.IndexBy(m.uploads, func(u *store.Upload) table.Position[name] {
		return byID(name{u.Swarm, u.Digest}, u.Serial).When(u.Digest != "")
	})
	m.uploads.OnChange(table.IndexHook(m.uploadsWith, func(u *store.Upload) table.Position[name] {
		return byID(contentBy(u.Swarm, u.Digest, u.Agent), u.Serial).When(u.Digest != "")
	}))
}

func (t *tx) findUpload(id uint64) (*store.Upload, *api.Error) {
	if u := t.uploads.Get(id); u.GetSwarm() == t.swarm && u.Agent == t.actor {
		return u, nil
	}
	return nil, refuse.With(api.ReasonNotFound,
		"%s has no upload %d: it has been attached or cancelled, or had no chunk for %v; upload the file again", t.actor, id, uploadTTL)
}

// uploadFor returns a copy of the upload that a chunk continues, or a new one.
func (t *tx) uploadFor(req *api.UploadAttachmentRequest) (*store.Upload, *api.Error) {
	mayAttach := func(g *store.Grant) bool { return g.Action == actionSend || g.Action == actionTake }
	switch {
	case t.agent != nil && !slices.ContainsFunc(t.agent.Grants, mayAttach):
		return nil, refuse.With(api.ReasonForbidden,
			"%s may neither send nor take, so it could attach nothing; ask an operator for a grant with RequestAuthority", t.actor)
	case req.UploadId != 0:
		u, err := t.findUpload(req.UploadId)
		return proto.CloneOf(u), err
	case t.uploadsOf.Count(t.self()) >= maxUploads && !t.dropNeedlessUpload():
		return nil, refuse.With(api.ReasonQuotaExceeded, "%s has %d uploads that are not attached; attach or cancel some", t.actor, maxUploads)
	}
	return &store.Upload{Serial: t.nextSerial(), Swarm: t.swarm, Agent: t.actor}, nil
}

// dropNeedlessUpload drops the caller's oldest upload of a content that it has already attached, and reports whether there
// was one. A Send or a Finish that is a repeat leaves such an upload behind.
func (t *tx) dropNeedlessUpload() bool {
	for _, id := range t.uploadsOf.IDs(t.self()) {
		t.meter.Charge(searchCost)
		if u := t.uploads.Get(id); t.attachedBy.Has(contentBy(t.swarm, u.Digest, t.actor)) {
			t.dropUpload(u)
			return true
		}
	}
	return false
}

func (t *tx) uploadAttachment(req *api.UploadAttachmentRequest) (*api.UploadAttachmentResponse, *api.Error) {
	u, err := t.uploadFor(req)
	switch {
	case err != nil:
		return nil, err
	case len(req.Data) > maxChunkBytes:
		return nil, refuse.With(api.ReasonTooLarge, "the chunk has %d bytes, and the limit is %d; split it", len(req.Data), maxChunkBytes)
	case u.Digest != "" && req.Last && len(req.Data) == 0 && req.Offset == u.Size:
		// This only keeps a whole upload for longer.
		u.EndsNs = t.root.ClockNs + int64(uploadTTL)
		t.uploads.Put(u)
		return &api.UploadAttachmentResponse{UploadId: u.Serial, Size: u.Size, Digest: u.Digest}, nil
	case u.Digest != "":
		return nil, refuse.Invalid("upload %d has had its last chunk; attach it by its digest, %s", u.Serial, u.Digest)
	case req.Offset != u.Size:
		return nil, refuse.Invalid("offset is %d, and the upload has %d bytes; send the chunks in order", req.Offset, u.Size)
	case u.Size+uint64(len(req.Data)) > maxAttachmentBytes:
		return nil, refuse.With(api.ReasonTooLarge, "an attachment has at most %d bytes; split the file, or compress it", maxAttachmentBytes)
	}
	t.addsData = true
	t.meter.Charge(len(req.Data) / matchStepsPerUnit)
	if len(req.Data) > 0 {
		t.uploaded.Put(&store.Chunk{Swarm: t.swarm, Stream: u.Serial, Offset: u.Size, Data: req.Data})
	}
	addToDigest(u, req.Data, req.Last)
	u.Size, u.EndsNs = u.Size+uint64(len(req.Data)), t.root.ClockNs+int64(uploadTTL)
	t.uploads.Put(u)
	switch {
	case !req.Last:
	case t.blob(u.Digest) != nil:
		t.dropChunks(u.Serial)
	default:
		t.blobs.Put(&store.Blob{Swarm: t.swarm, Digest: u.Digest, Size: u.Size, Stream: u.Serial})
	}
	return &api.UploadAttachmentResponse{UploadId: u.Serial, Size: u.Size, Digest: u.Digest}, nil
}

// resumeHash fails only on a state that addToDigest did not write.
func resumeHash(u *store.Upload) (resumableHash, error) {
	hash := sha256.New().(resumableHash)
	if len(u.HashState) == 0 {
		return hash, nil
	}
	return hash, hash.UnmarshalBinary(u.HashState)
}

// addToDigest hashes one more chunk of a copied upload.
func addToDigest(u *store.Upload, data []byte, last bool) {
	hash, err := resumeHash(u)
	if err != nil {
		panic(fmt.Sprintf("fsm: resume the hash of upload %d: %v", u.Serial, err))
	}
	// Neither writing to a hash nor encoding it has a way to fail.
	_, _ = hash.Write(data)
	u.HashState, _ = hash.MarshalBinary()
	if last {
		u.HashState, u.Digest = nil, digestPrefix+hex.EncodeToString(hash.Sum(nil))
	}
}

func (t *tx) cancelUpload(req *api.CancelUploadRequest) (*api.CancelUploadResponse, *api.Error) {
	u, err := t.findUpload(req.UploadId)
	if err != nil {
		return nil, err
	}
	t.dropUpload(u)
	return &api.CancelUploadResponse{}, nil
}

func (t *tx) dropUpload(u *store.Upload) {
	t.uploads.Remove(u)
	if u.Digest == "" {
		t.dropChunks(u.Serial)
	} else {
		t.releaseContent(u.Digest)
	}
}

func (t *tx) dropChunks(stream uint64) {
	t.startCleanup(&store.Cleanup{Kind: cleanupDropUpload, Target: formatID(stream), NextId: stream})
}

func (t *tx) dropNextChunk(c *store.Cleanup) (done bool) {
	return !removeFirstWithin(t.uploaded, streamPrefix(t.swarm, c.NextId))
}

func (m *machine) uploadDue() (*store.Upload, int64) {
	u := m.uploads.Get(m.uploadEnds.First(noOwner{}).ID)
	return u, u.GetEndsNs()
}

func (m *machine) expireUpload(u *store.Upload, _ int) int {
	t := m.beginAsCluster(u.Swarm)
	defer t.commitChanges()
	t.dropUpload(u)
	return 1
}
