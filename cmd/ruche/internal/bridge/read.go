package bridge

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
	"github.com/ruchehq/ruche/internal/grant"
	"github.com/ruchehq/ruche/internal/refuse"
)

// message may be a task. A model knows it only by the message's id, which is the same for every agent.
type message struct {
	*api.Message
	deliveries []*api.Delivery
	// delivery is the agent's own, or else one in a queue, or else the first.
	delivery *api.Delivery
}

func (t *toolCall) find(id uint64) (*message, error) {
	res, err := doList(t, t.c.GetMessage, &api.GetMessageRequest{MessageId: id, Limit: pageSize})
	if api.ReasonOf(err) == api.ReasonNotFound {
		return nil, refuse.With(api.ReasonNotFound, "nothing that %s may see has the id %d; status and list give the ids", t.agent, id)
	} else if err != nil {
		return nil, err
	}
	at := slices.IndexFunc(res.Deliveries, func(d *api.Delivery) bool { return d.Recipient == t.agent })
	if at < 0 {
		at = slices.IndexFunc(res.Deliveries, func(d *api.Delivery) bool { return strings.HasPrefix(d.Recipient, grant.Queue) })
	}
	return &message{res.Message, res.Deliveries, res.Deliveries[max(at, 0)]}, nil
}

type readArgs struct {
	ID     uint64 `arg:"id" doc:"A message, task or conflict."`
	Key    string `arg:"key" doc:"A key of the shared state."`
	Offset uint64 `arg:"offset" doc:"Where to go on in a text that was cut."`
}

func (t *toolCall) read(args readArgs) error {
	switch {
	case args.ID != 0 && args.Key != "":
		return refuse.Invalid("give id or key, not both")
	case args.Key != "":
		return t.readKey(args.Key, args.Offset)
	case args.ID == 0 && args.Offset != 0:
		return refuse.Invalid("offset goes with id or key")
	case args.ID == 0:
		return t.readMessages()
	}
	m, err := t.find(args.ID)
	if api.ReasonOf(err) == api.ReasonNotFound {
		// Messages and conflicts share one id counter, so an id that is no message may be a conflict.
		if other := t.readConflict(args.ID, args.Offset); api.ReasonOf(other) != api.ReasonNotFound {
			return other
		}
	}
	if err != nil {
		return err
	}
	if m.Work {
		return t.showTask(m, args.Offset)
	}
	if d := m.delivery; d.Recipient == t.agent && isReady(d) && d.State < acknowledged {
		if err := t.acknowledge(d.Id); err != nil {
			return err
		}
	}
	showMessage(&t.out, m, args.Offset)
	if m.Sender == t.agent {
		unread := slices.DeleteFunc(m.deliveries, func(d *api.Delivery) bool { return d.State >= acknowledged })
		t.out.line("Not yet read by: %s.", orNone(recipients(unread)))
	}
	return nil
}

// readMessages shows a page of unread messages, and acknowledges just that.
func (t *toolCall) readMessages() error {
	in, err := t.inbox()
	if err != nil {
		return err
	}
	if len(in.messages) == 0 {
		// The reply to an earlier read may have been lost.
		past, err := t.allMessages()
		past.title = "No unread messages. The latest, which read id=… shows again"
		if len(past.items) == 0 {
			t.out.line("No unread messages.")
		}
		t.out.sections([]section{past}, 3*itemBytes)
		return err
	}
	var page reply
	var shown []uint64
	for _, d := range in.messages {
		m, err := t.find(d.MessageId)
		if err != nil {
			return err
		}
		var one reply
		showMessage(&one, m, 0)
		if page.Len() > 0 && page.Len()+one.Len() > pageBytes {
			break
		}
		page.WriteString(one.String())
		shown = append(shown, d.Id)
	}
	if err := t.acknowledge(shown...); err != nil {
		return err
	}
	t.out.WriteString(page.String())
	return nil
}

func (t *toolCall) acknowledge(deliveries ...uint64) error {
	_, err := do(t, t.c.Mark, &api.MarkRequest{Meta: t.meta(), DeliveryIds: deliveries, State: acknowledged, AdvanceCursor: true})
	return err
}

func showMessage(out *reply, m *message, offset uint64) {
	out.line("Message %d from %s to %s, %s: %s", m.Id, m.Sender, joinShort(m.To), ago(m.CreateTime), quoted(m.Subject, subjectBytes))
	pointToCommands(out, m)
	text := withAttachments(passage{"Text", m.Sender, m.Body}, m.Attachments)
	out.quote(append(longSubject(m), text...), offset, fmt.Sprint("read id=", m.Id))
}

func (t *toolCall) showTask(m *message, offset uint64) error {
	d := m.delivery
	t.out.line("Task %d from %s, %s: %s", m.Id, m.Sender, ago(m.CreateTime), quoted(m.Subject, subjectBytes))
	shown := []*api.Delivery{d}
	if d.Recipient != t.agent {
		shown = m.deliveries
	}
	passages := append(longSubject(m), withAttachments(passage{"Task", m.Sender, m.Body}, m.Attachments)...)
	inputs, err := t.inputsOf(m)
	if err != nil {
		return err
	}
	var standings []string
	for _, d := range shown {
		standings = append(standings, fmt.Sprintf("for %s, %s", d.Recipient, taskStatus(d)))
		passages = append(passages, passage{"Last progress", checkpointAuthor(d), d.Checkpoint})
		result := passage{"Result", d.Holder, d.Result}
		if d.State != completed && d.State != api.DeliveryState_DELIVERY_STATE_FAILED {
			result = passage{"Why it is " + output.Enum(d.State), "the cluster and whoever ended it", d.Result}
		}
		passages = append(passages, withAttachments(result, d.ResultAttachments)...)
	}
	t.out.line("It is %s.", joinShort(standings))
	if len(m.After) > 0 && len(inputs) == 0 {
		t.out.line("It comes after %s, whose results read id=… shows.", ids(m.After))
	}
	if len(d.History) > 0 {
		last := d.History[len(d.History)-1]
		t.out.line("%s had it until %s (%s), so some of the work may be done.", last.Agent, ago(last.EndTime), preview(last.Cause))
	}
	pointToCommands(&t.out, m)
	t.out.quote(append(passages, inputs...), offset, fmt.Sprint("read id=", m.Id))
	return nil
}

// checkpointAuthor names who saved a checkpoint or, at feature level 1, which does not record that, who may have.
func checkpointAuthor(d *api.Delivery) string {
	if d.CheckpointAuthor != "" {
		return d.CheckpointAuthor
	}
	if d.ProgressTime != nil && d.Note != "" && strings.HasPrefix(d.Checkpoint, strings.TrimSuffix(d.Note, "…")) {
		return d.Holder
	}
	var holders []string
	for _, attempt := range append(slices.Clone(d.History), &api.Attempt{Agent: d.Holder}) {
		if attempt.Agent != "" && !slices.Contains(holders, attempt.Agent) {
			holders = append(holders, attempt.Agent)
		}
	}
	return clip(strings.Join(holders, " or "), itemBytes)
}

// longSubject gives a subject in full if the heading had to cut it.
func longSubject(m *message) []passage {
	if quoted(m.Subject, subjectBytes) != strconv.Quote(m.Subject) {
		return []passage{{"Subject", m.Sender, m.Subject}}
	}
	return nil
}

func ids(all []uint64) string {
	return joinShort(strings.Fields(strings.Trim(fmt.Sprint(all), "[]")))
}

func orNone(text string) string {
	return cmp.Or(text, "none")
}
