package bridge_test

import (
	"strings"
	"testing"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
)

// upload gives one content of 5 bytes under each name.
func upload(t *testing.T, c *client.Client, names ...string) (attachments []*api.Attachment) {
	res := must(c.UploadAttachment(t.Context(), &api.UploadAttachmentRequest{Data: []byte("honey"), Last: true}))(t)
	for _, name := range names {
		attachments = append(attachments, &api.Attachment{Name: name, Digest: res.Digest})
	}
	return attachments
}

func TestAMessageNamesItsAttachmentsBeforeItsText(t *testing.T) {
	s := newSwarm(t)
	ann, program := s.join("ann"), s.Connect(s.AddAgent("program"))
	send := func(names ...string) uint64 {
		req := &api.SendRequest{To: []string{"ann"}, Body: strings.Repeat("long ", 2000), Attachments: upload(t, program, names...)}
		return must(program.Send(t.Context(), req))(t).MessageId
	}
	send("a.png", "b\u202e.txt")
	ann.ok("read", nil, `^Text: its attachments, written by program .*\n> a.png \(5 bytes\)\n> b\\u202e.txt \(5 bytes\)$`, "Cut here")

	var longest []string
	for i := range 16 {
		longest = append(longest, f("%x%s", i, strings.Repeat("n", 254)))
	}
	id := send(longest...)
	offset := ann.ok("read", args{"id": id}, "> 0n+ ").after("offset=")
	ann.ok("read", args{"id": id, "offset": offset}, `n \(5 bytes\)\nText, written by`)
}

func TestAResultThatIsOnlyAnAttachmentDoesNotLookEmpty(t *testing.T) {
	s := newSwarm(t)
	lead, ann, program := s.join("lead"), s.join("ann"), s.Connect(s.AddAgent("program"))
	token, _ := s.tokens.Load("lead")
	sender := s.Connect(token.(string))
	take := func() *api.FinishRequest {
		d := must(program.Take(t.Context(), &api.TakeRequest{Queue: "tasks"}))(t).Deliveries[0]
		return &api.FinishRequest{
			DeliveryId: d.Id, Fence: d.Fence, Outcome: api.Outcome_OUTCOME_COMPLETED, Attachments: upload(t, program, "stdout"),
		}
	}
	const listed = `: its attachments, written by .*\n> stdout \(5 bytes\)`

	first := lead.assign("first")
	lead.ok("read", args{"id": first}, "!attachments", "!output")
	done := take()
	must(program.AppendOutput(t.Context(), &api.AppendOutputRequest{DeliveryId: done.DeliveryId, Fence: done.Fence, Text: "log"}))(t)
	must(program.Finish(t.Context(), done))(t)
	lead.ok("read", args{"id": first}, "^Result"+listed,
		f("^ruche download %d saves", first), f("3 bytes of output.* ruche logs %d shows", done.DeliveryId))

	must(sender.Send(t.Context(), &api.SendRequest{
		To: []string{"queue:tasks"}, After: []uint64{first}, WithInputs: true, Attachments: upload(t, sender, "spec.pdf"),
	}))(t)
	ann.ok("take", nil, `^Task: its attachments, written by lead .*\n> spec.pdf \(5 bytes\)`, f(`^Input from task %d \(completed\)`, first)+listed)

	cancelled := lead.assign("cancelled")
	late := take()
	lead.ok("update_task", args{"id": cancelled, "action": "cancel"})
	if _, err := program.Finish(t.Context(), late); api.ReasonOf(err) != api.ReasonStaleFence {
		t.Fatalf("the late result gave: %v", err)
	}
	lead.ok("read", args{"id": s.conflicts()[0].Id}, "^Refused text"+listed)
}
