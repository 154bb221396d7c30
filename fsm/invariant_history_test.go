package fsm

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"maps"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/fsm/internal/table"
	"github.com/ruchehq/ruche/internal/store"
)

// These are the model's rules for searches, earlier values, output and attachments. They scan the tables, and trust no index.

// pastWrite is one Put or Delete of a key.
type pastWrite struct {
	version
	deleted bool
	// replacedNs is 0 for a key's last write.
	replacedNs            int64
	mayBeGone, mustBeGone bool
}

// appended is what a task's holders have added to its output.
type appended struct {
	text string
	// The attempt under this fence began at this offset.
	fence uint64
	start int
}

// ask makes a read, and returns its reply or its error.
func (o *model) ask(caller string, req request) proto.Message {
	a := attempt{caller: caller, operation: operationName(req), payload: encode(req)}
	return answerOf(a.operation, o.read(a, false))
}

// noteWrite must be called before the model's keys are changed.
func (o *model) noteWrite(at name, value string, written *api.Entry, deleted bool) {
	if _, exists := o.keys[at]; deleted && !exists {
		return
	}
	next := &pastWrite{version: version{value, written.GetRevision()}, deleted: deleted}
	for revision, tombstone := range o.m.tombstones.All {
		if deleted && at == (name{tombstone.Swarm, tombstone.Key}) {
			next.revision = revision
		}
	}
	if past := o.past[at]; len(past) > 0 {
		last := past[len(past)-1]
		last.replacedNs, last.mustBeGone = o.m.now(), o.m.root.Level == 1
	}
	o.past[at] = append(o.past[at], next)
}

// noteRetention marks the values that a machine's limits now allow it to drop.
func (o *model) noteRetention(m *machine) {
	for at, past := range o.past {
		limits := m.limitsOf(at.swarm)
		for _, w := range past {
			w.mayBeGone = w.mayBeGone || w.replacedNs != 0 && w.replacedNs+min(limits.RetentionNs, limits.MinRetentionNs) <= m.now()
		}
	}
}

// followHistory notes what a successful command has added to output, or has allowed to be dropped from keys' histories.
func (o *model) followHistory(caller *tx, message request, reply proto.Message) {
	switch req := message.(type) {
	case *api.AppendOutputRequest:
		out := o.outputs[req.DeliveryId]
		if out.fence != req.Fence {
			out.fence, out.start = req.Fence, len(out.text)
		}
		repeated := 0
		if req.AttemptOffset != nil {
			repeated = len(out.text) - out.start - int(req.GetAttemptOffset())
		}
		o.require(repeated >= 0, "%v left a gap after %q", req, out.text)
		o.require(caller.deliveries.Get(req.DeliveryId).Fence == req.Fence, "%v was not under the task's fence", req)
		out.text += req.Text[min(repeated, len(req.Text)):]
		o.outputs[req.DeliveryId] = out
	case *api.PurgeRequest:
		whole := req.PageToken == "" && reply.(*api.PurgeResponse).NextPageToken == ""
		for _, w := range o.past[name{caller.swarm, req.Key}] {
			if w.replacedNs != 0 {
				w.mayBeGone, w.mustBeGone = true, w.mustBeGone || whole
			}
		}
	case *api.RemoveSwarmRequest:
		maps.DeleteFunc(o.past, func(key name, _ []*pastWrite) bool { return key.swarm == req.Name })
	}
}

// checkEarlierValues reads each key at the first and the last revision of each of its writes.
func (o *model) checkEarlierValues() {
	maps.DeleteFunc(o.past, func(key name, _ []*pastWrite) bool { return o.m.swarms.Get(key.swarm) == nil })
	if o.m.root.Level == 1 {
		return
	}
	o.noteRetention(o.m)
	for at, past := range o.past {
		retention := o.m.limitsOf(at.swarm).RetentionNs
		for i, w := range past {
			until := o.m.root.Revision
			if i+1 < len(past) {
				until = past[i+1].revision - 1
			}
			overdue := w.replacedNs != 0 && w.replacedNs+retention+historyMargin(retention) <= o.m.now()
			for _, revision := range []uint64{w.revision, until} {
				switch answer := o.ask("operator", &api.GetRequest{Meta: &api.Meta{Swarm: at.swarm}, Key: at.local, Revision: revision}).(type) {
				case *api.GetResponse:
					o.require(!w.deleted && w.version == version{answer.Entry.Value, answer.Entry.Revision},
						"%v at %d is %v, and the model's is %v", at, revision, answer, w)
					o.require(!w.mustBeGone && !overdue, "%v of %v is still kept", w, at)
				case *api.Error:
					o.require(answer.Reason == api.ReasonNotFound && (w.deleted || w.mayBeGone || w.mustBeGone),
						"%v at %d gave %v, and the model's is %v", at, revision, answer, w)
				}
			}
		}
	}
}

type streamName struct {
	swarm  string
	stream uint64
}

// streamsOf returns the content of each stream in a table, and requires that its chunks have no gap or overlap.
func (o *model) streamsOf(chunks *table.Table[string, store.Chunk]) map[streamName]string {
	streams := map[streamName]string{}
	for _, c := range chunks.All {
		at := streamName{c.Swarm, c.Stream}
		o.require(c.Offset == uint64(len(streams[at])) && len(c.Data) > 0, "%v does not follow %q", c, streams[at])
		streams[at] += string(c.Data)
	}
	return streams
}

// checkOutput requires that each task's output is what was appended, and that there is no other.
func (o *model) checkOutput() {
	streams := o.streamsOf(o.m.output)
	for id, d := range o.m.deliveries.All {
		at, want := streamName{d.Swarm, id}, o.outputs[id].text
		o.require(streams[at] == want && d.OutputBytes == uint64(len(want)), "%v has the output %q, and not %q", d, streams[at], want)
		delete(streams, at)
	}
	o.require(len(streams) == 0, "this output has outlived its tasks: %v", streams)
}

// checkContents requires that blobs, chunks, bodies and writes exist exactly while something has them.
func (o *model) checkContents() {
	streams, sizes, bodies := o.streamsOf(o.m.uploaded), map[name]uint64{}, map[uint64]uint32{}
	take := func(swarm string, stream uint64) string {
		defer delete(streams, streamName{swarm, stream})
		return streams[streamName{swarm, stream}]
	}
	note := func(swarm string, attachments []*store.Attachment) {
		for _, a := range attachments {
			sizes[name{swarm, a.Digest}] = a.Size
		}
	}
	for id, message := range o.m.messages.All {
		note(message.Swarm, message.Attachments)
		if message.BodyBytes != 0 {
			bodies[id] = message.BodyBytes
		}
	}
	for _, d := range o.m.deliveries.All {
		note(d.Swarm, d.Attachments)
		reported := d.State == stateCompleted || d.State == stateFailed || d.State == stateDead
		o.require(reported || len(d.Attachments) == 0 && d.ResultStream == 0, "%v has kept an earlier result", d)
		o.require(d.ResultStream == 0 || take(d.Swarm, d.ResultStream) != "", "%v has lost most of its result", d)
	}
	for _, c := range o.m.conflicts.All {
		note(c.Swarm, c.Attachments)
	}
	for serial, u := range o.m.uploads.All {
		o.require(u.EndsNs > o.m.root.ClockNs && o.m.swarms.Get(u.Swarm) != nil, "%v was not swept", u)
		if u.Digest != "" {
			sizes[name{u.Swarm, u.Digest}] = u.Size
		} else {
			o.require(uint64(len(take(u.Swarm, serial))) == u.Size, "%v lacks some of its chunks", u)
		}
	}
	for _, blob := range o.m.blobs.All {
		content := take(blob.Swarm, blob.Stream)
		sum := sha256.Sum256([]byte(content))
		size, named := sizes[name{blob.Swarm, blob.Digest}]
		o.require(named, "nothing has %v", blob)
		o.require(blob.Digest == digestPrefix+hex.EncodeToString(sum[:]) && size == uint64(len(content)), "%v holds %q", blob, content)
		delete(sizes, name{blob.Swarm, blob.Digest})
	}
	for id, body := range o.m.bodies.All {
		o.require(int(bodies[id]) == len(body.Text), "no message has the body %d", id)
		delete(bodies, id)
	}
	for _, w := range o.m.writes.All {
		o.require(o.m.swarms.Get(w.Swarm) != nil, "%v has outlived its swarm", w)
	}
	o.require(len(sizes) == 0, "these contents have no blob: %v", sizes)
	o.require(len(bodies) == 0, "these messages have no body: %v", bodies)
	o.require(len(streams) == 0, "nothing has these chunks: %v", streams)
}

// checkSearch follows a search through its pages, and requires that it finds what a scan finds, newest first.
func (o *model) checkSearch(caller *tx, token string, message request) {
	var found, want []uint64
	switch req := proto.Clone(message).(type) {
	case *api.SearchMessagesRequest:
		for more := req.PageToken == ""; more; more = req.PageToken != "" {
			page := o.ask(token, req).(*api.SearchMessagesResponse)
			for _, shown := range page.Messages {
				found = append(found, shown.Id)
			}
			req.PageToken = page.NextPageToken
		}
		for id, candidate := range o.m.messages.All {
			if candidate.Swarm == caller.swarm && o.isVisible(caller, candidate) && o.matchesMessage(req, candidate) {
				want = append(want, id)
			}
		}
	case *api.SearchWritesRequest:
		for more := req.PageToken == ""; more; more = req.PageToken != "" {
			page := o.ask(token, req).(*api.SearchWritesResponse)
			for _, shown := range page.Writes {
				found = append(found, shown.Revision)
			}
			req.PageToken = page.NextPageToken
		}
		for revision, w := range o.m.writes.All {
			if w.Swarm == caller.swarm && caller.may(actionRead, typeKey, w.Key) && matchesWrite(req, w) {
				want = append(want, revision)
			}
		}
	default:
		return
	}
	slices.Reverse(want)
	o.require(message.(pagedRequest).GetPageToken() != "" || slices.Equal(found, want), "%v found %v, and a scan %v", message, found, want)
	o.searchesWithMatches += countTrue(len(found) > 0)
}

func (o *model) deliveriesOf(message *store.Message) []*store.Delivery {
	return slices.DeleteFunc(o.m.deliveries.Values(), func(d *store.Delivery) bool { return d.MessageId != message.Id })
}

func isOrWasWith(d *store.Delivery, agent string) bool {
	return d.Recipient == agent || d.Holder == agent || slices.ContainsFunc(d.History, func(a *store.Attempt) bool { return a.Agent == agent })
}

func (o *model) isVisible(caller *tx, message *store.Message) bool {
	parent := o.m.deliveries.Get(message.Parent)
	return caller.isOrReviews(message.Sender) || message.JobSender != "" && caller.isOrReviews(message.JobSender) ||
		parent != nil && isOrWasWith(parent, caller.actor) ||
		slices.ContainsFunc(o.deliveriesOf(message), func(d *store.Delivery) bool { return isOrWasWith(d, caller.actor) || caller.reviews(d) })
}

func (o *model) matchesMessage(req *api.SearchMessagesRequest, message *store.Message) bool {
	deliveries := o.deliveriesOf(message)
	involves := func(agent string) bool {
		return agent == "" || message.Sender == agent ||
			slices.ContainsFunc(deliveries, func(d *store.Delivery) bool { return isOrWasWith(d, agent) })
	}
	fits := func(d *store.Delivery) bool {
		return (req.Queue == "" || d.Recipient == typeQueue+strings.TrimPrefix(req.Queue, typeQueue)) &&
			cmp.Or(req.State, shownState(d)) == shownState(d) && isAmong(req.Text, message.Subject, o.m.bodyOf(message), o.m.resultOf(d))
	}
	return involves(req.Agent) && involves(req.OtherAgent) && cmp.Or(req.Job, message.Job) == message.Job &&
		cmp.Or(req.CorrelationId, message.CorrelationId) == message.CorrelationId &&
		isBetween(message.CreatedMs, req.SinceTime, req.UntilTime) && slices.ContainsFunc(deliveries, fits)
}

func matchesWrite(req *api.SearchWritesRequest, w *store.Write) bool {
	return cmp.Or(req.Agent, w.Author) == w.Author && cmp.Or(req.Key, w.Key) == w.Key && strings.HasPrefix(w.Key, req.KeyPrefix) &&
		isBetween(w.UpdatedMs, req.SinceTime, req.UntilTime) && isAmong(req.Text, w.Key, w.Value)
}

func isAmong(wanted string, texts ...string) bool {
	return slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(strings.ToUpper(text), strings.ToUpper(wanted)) })
}

func isBetween(ms int64, since, until *timestamppb.Timestamp) bool {
	at := time.UnixMilli(ms)
	return (since == nil || !at.Before(since.AsTime())) && (until == nil || at.Before(until.AsTime()))
}
