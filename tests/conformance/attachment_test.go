//go:build system && unix

package conformance

import (
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/tests/conformance/internal/relay"
)

func TestALostReplyToAnUploadDoesNotDamageTheFile(t *testing.T) {
	forEachClient(t, func(s *scene) {
		a := s.connect()
		a.relay.Follow(loseFirstReplies())
		send, data := toQueue("with a file"), someBytes()
		send["file"] = fields{"name": "data.bin", "data": data}
		sent := a.do("send", send)
		a.checkFaulted(3)

		files := must(s.operator.GetMessage(s.ctx, &api.GetMessageRequest{MessageId: sent.Message}))(s).Message.Attachments
		s.checkFile(files, "data.bin", data)
		uploads := map[uint64]bool{}
		for _, call := range a.relay.Calls(relay.Op("UploadAttachment")) {
			if res, ok := call.Response.(*api.UploadAttachmentResponse); ok {
				uploads[res.UploadId] = true
			}
		}
		equal(s, "the uploads that were begun", len(uploads), 1)
	})
}

// someBytes returns a file that needs several calls to upload, and two to download.
func someBytes() []byte {
	data := make([]byte, 1<<20+1000)
	for i := range data {
		data[i] = byte(rand.Uint32())
	}
	return data
}

func digestOf(data []byte) string {
	return fmt.Sprintf("sha256:%x", sha256.Sum256(data))
}

// checkFile ends the scenario unless there is one attachment, with this name and content.
func (s *scene) checkFile(files []*api.Attachment, name string, data []byte) {
	s.Helper()
	equal(s, "the attachments", len(files), 1)
	equal(s, "the attachment's name", files[0].Name, name)
	equal(s, "the attachment's digest", files[0].Digest, digestOf(data))
}
