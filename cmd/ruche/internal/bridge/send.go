package bridge

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/grant"
	"github.com/ruchehq/ruche/internal/refuse"
)

const (
	// taskAttempts is generous because each restart of a bridge costs its tasks one.
	taskAttempts = 20
	subjectBytes = 200
	howToRepeat  = "If you do want another, call status first, and then make this call again."
)

var replyPrefix = regexp.MustCompile(`^Re \d+: `)

type sendArgs struct {
	To      []string `arg:"to" doc:"Agent names, or group:all for everyone. A reply goes to the sender if you leave it out."`
	Subject string   `arg:"subject" doc:"One line."`
	Body    string   `arg:"body,required" doc:"The text."`
	ReplyTo uint64   `arg:"reply_to" doc:"The id of the message or task that you answer."`
}

func (t *toolCall) send(args sendArgs) error {
	if args.ReplyTo != 0 {
		original, err := t.find(args.ReplyTo)
		if err != nil {
			return err
		}
		if len(args.To) == 0 {
			args.To = t.counterparts(original)
		}
		subject := cmp.Or(args.Subject, original.Subject)
		args.Subject = fmt.Sprintf("Re %d: %s", original.Id, clip(replyPrefix.ReplaceAllString(subject, ""), subjectBytes))
	}
	if len(args.To) == 0 {
		return refuse.Invalid("say whom it is for, in to; see: list what=agents")
	}
	for _, to := range args.To {
		if strings.HasPrefix(strings.ToLower(to), grant.Queue) {
			return refuse.Invalid("a queue takes only tasks; use assign")
		}
	}
	firstLine, _, _ := strings.Cut(strings.TrimSpace(args.Body), "\n")
	sent, earlier, err := t.sendOnce(&api.SendRequest{
		To: args.To, Subject: cmp.Or(args.Subject, clip(firstLine, previewBytes)), Body: args.Body,
	})
	if earlier != nil {
		t.out.line("You sent this %s as message %d, so it was not sent twice. %s",
			ago(earlier.CreateTime), earlier.Id, howToRepeat)
	} else if err == nil {
		t.out.line("Sent message %d to %s.", sent.MessageId, recipients(sent.Deliveries))
	}
	return err
}

// counterparts returns a message's sender or, if that is the agent itself, those who have it.
func (t *toolCall) counterparts(m *message) (names []string) {
	if m.Sender != t.agent {
		return []string{m.Sender}
	}
	for _, d := range m.deliveries {
		if name := cmp.Or(d.Holder, d.Recipient); !strings.HasPrefix(name, grant.Queue) {
			names = append(names, name)
		}
	}
	return names
}

type assignArgs struct {
	Subject string   `arg:"subject,required" doc:"One line that tells this task from the others."`
	Body    string   `arg:"body" doc:"All that the taker needs: it has none of your context."`
	To      string   `arg:"to" doc:"An agent, or queue:NAME. Leave it out for whoever is free."`
	After   []uint64 `arg:"after" doc:"Ids of tasks that must complete first."`
}

func (t *toolCall) assign(args assignArgs) error {
	if strings.HasPrefix(strings.ToLower(args.To), grant.Group) {
		return refuse.Invalid("every member of a group would do this task; leave out to, and whoever is free takes it")
	}
	sent, earlier, err := t.sendOnce(&api.SendRequest{
		To: []string{cmp.Or(args.To, grant.Queue+Queue)}, Subject: args.Subject, Body: args.Body, After: args.After,
		Work: true, MaxAttempts: taskAttempts,
	})
	if earlier != nil {
		t.out.line("You assigned this %s, so there is no second one. Task %d: %s. %s",
			ago(earlier.CreateTime), earlier.Id, taskStatus(earlier.delivery), howToRepeat)
	} else if err == nil {
		t.out.line("Assigned task %d to %s: %s.", sent.MessageId, recipients(sent.Deliveries), taskStatus(sent.Deliveries[0]))
	}
	return err
}

func recipients(deliveries []*api.Delivery) string {
	names := make([]string, len(deliveries))
	for i, d := range deliveries {
		names[i] = d.Recipient
	}
	return joinShort(names)
}
