package bridge

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ruchehq/ruche/api"
)

// pointToCommands says how to get a message's files and output, which no tool gives.
func pointToCommands(out *reply, m *message) {
	hasFiles := func(d *api.Delivery) bool { return len(d.ResultAttachments) > 0 }
	if len(m.Attachments) > 0 || slices.ContainsFunc(m.deliveries, hasFiles) {
		out.line("ruche download %d saves its attachments.", m.Id)
	}
	if d := m.delivery; d.OutputBytes > 0 {
		out.line("It has %d bytes of output, which ruche logs %d shows.", d.OutputBytes, d.Id)
	}
}

// withAttachments puts a list of a text's files before it, where no cut of a long text can hide them.
// Their names are an agent's words, so the list is a passage too.
func withAttachments(text passage, attachments []*api.Attachment) []passage {
	if len(attachments) == 0 {
		return []passage{text}
	}
	var list strings.Builder
	for _, a := range attachments {
		fmt.Fprintf(&list, "%s (%d bytes)\n", a.Name, a.Size)
	}
	return []passage{{text.what + ": its attachments", text.author, list.String()}, text}
}
