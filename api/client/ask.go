package client

import (
	"context"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/wire"
)

// maxSubjectBytes keeps a question's subject short enough for a list.
const maxSubjectBytes = 120

// Question is what [Task.Ask] puts to a person.
type Question struct {
	// To is the person's agent, or queue:NAME for any one of several people.
	To string
	// Text is the question. Its first line is the subject.
	Text string
	// About is what they are to approve or judge, such as a draft. They get it in full, below the question.
	About string
	// Attachments are files that they are to approve or judge, from [Client.Upload] or from a message.
	Attachments []*api.Attachment
	// Timeout is how long they have to take the question up. The default is no limit.
	Timeout time.Duration
}

// Ask sends a question as a child, and returns [ErrSuspended] until it has ended. Then it returns the result that the
// person completed it with. Otherwise the error is a [*ChildError], which matches [ErrDeclined] if they declined it, and
// [ErrExpired] after the timeout.
//
// An answer holds only for the Text, About and Attachments that the person saw. If a later run gives others, they are asked again.
func (t *Task) Ask(ctx context.Context, q Question) (string, error) {
	if strings.TrimSpace(q.Text) == "" || q.Timeout < 0 {
		return "", deadEnd(refuse.Invalid("a question needs a Text, and its Timeout cannot be negative"))
	}
	subject, _, _ := strings.Cut(strings.TrimSpace(q.Text), "\n")
	subject = strings.ToValidUTF8(subject[:min(len(subject), maxSubjectBytes)], "")
	send := &api.SendRequest{To: []string{q.To}, Subject: strings.TrimSpace(subject), Body: q.Text}
	if q.About != "" {
		send.Body += "\n\n" + q.About
	}
	send.Attachments, send.Step = q.Attachments, wire.DerivedStep(q.To, send.Body, q.Attachments...)
	if q.Timeout > 0 {
		send.ExpiresIn = durationpb.New(q.Timeout)
	}
	return t.Call(ctx, send)
}
