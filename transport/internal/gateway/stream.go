package gateway

import (
	"context"
	"encoding/json"
	"iter"
	"slices"

	"github.com/a2aproject/a2a-go/v2/a2a"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
)

// The JavaScript client refuses an event over 4 MiB, and JSON can make text six times as long.
const (
	maxEventTextBytes    = 256 << 10
	maxEventHistoryBytes = 1 << 20
)

// stream sends a task, and then what changes in it. Its first event replaces whatever the caller knew of the task, and
// each later piece of output begins where the one before it ended. So a caller that subscribes again loses and repeats nothing.
type stream struct {
	*agent
	id    uint64
	yield func(a2a.Event, error) bool

	info a2a.TaskInfo
	// The caller has the status of this revision, and so many bytes of output.
	revision, offset uint64
	// done is set once the caller has the last event, or has gone.
	done bool
}

func (a *agent) SubscribeToTask(ctx context.Context, req *a2a.SubscribeToTaskRequest) iter.Seq2[a2a.Event, error] {
	return func(yield func(a2a.Event, error) bool) {
		a.content = content{}
		a.releaseBody()
		id, refusal := parseTaskID(req.ID)
		if refusal == nil {
			refusal = a.checkUnfinished(ctx, id)
		}
		if refusal != nil {
			yield(nil, asA2A(refusal))
			return
		}
		(&stream{agent: a, id: id, yield: yield}).run(ctx, wholeHistory)
	}
}

func (a *agent) checkUnfinished(ctx context.Context, id uint64) *api.Error {
	view, refusal := a.view(ctx, &store.GetA2ATaskRequest{TaskId: id})
	if refusal == nil && isTerminal(view.Task.State) {
		return refuse.With(api.ReasonAlreadyFinished, "task %d has ended as %s; GetTask gives its result and its output", id, view.Task.State)
	}
	return refusal
}

func (s *stream) run(ctx context.Context, historyLength uint32) {
	refusal := s.sendBuilt(ctx, historyLength, s.firstEvent)
	for refusal == nil && !s.done {
		refusal = s.sendChanges(ctx)
	}
	if refusal != nil {
		s.yield(nil, interrupted(s.id, refusal))
	}
}

func (s *stream) sendChanges(ctx context.Context) *api.Error {
	view, refusal := s.awaitChange(ctx, s.id, s.revision, s.offset)
	for refusal == nil && !s.done && s.offset < view.OutputBytes {
		var text string
		text, refusal = s.readOutput(ctx, view.DeliveryId, s.offset)
		s.send(s.outputEvents(text), len(text))
	}
	if refusal != nil || s.done || view.Task.Revision == s.revision {
		return refusal
	}
	return s.sendBuilt(ctx, 0, s.statusEvents)
}

// builder makes events from a snapshot. last says that the stream ends with them.
type builder func(context.Context, *snapshot) (events []a2a.Event, last bool, _ *api.Error)

// sendBuilt gives up its turn before it sends, so that a slow caller holds up no other.
func (s *stream) sendBuilt(ctx context.Context, historyLength uint32, build builder) *api.Error {
	var (
		now    *snapshot
		events []a2a.Event
		last   bool
	)
	refusal := s.node.BuildInTurn(ctx, func() (refusal *api.Error) {
		now, refusal = s.takeSnapshot(ctx, s.id, historyLength)
		if refusal == nil {
			events, last, refusal = build(ctx, now)
		}
		return refusal
	})
	if refusal == nil {
		s.send(events, now.bytes)
		s.done = s.done || last
	}
	return refusal
}

func (s *stream) send(events []a2a.Event, bytes int) {
	defer s.node.CountUnsent(bytes)()
	for _, event := range events {
		s.done = s.done || !s.yield(event, nil)
	}
}

func (s *stream) firstEvent(ctx context.Context, now *snapshot) (_ []a2a.Event, last bool, _ *api.Error) {
	task, refusal := now.task(ctx, false)
	if refusal != nil {
		return nil, false, refusal
	}
	task.History = latestWithin(task.History, maxEventHistoryBytes)
	output, refusal := now.startOfOutput(ctx, maxEventTextBytes)
	if output != "" {
		task.Artifacts = []*a2a.Artifact{outputFrom(0, output)}
	}
	s.info, s.offset = now.TaskInfo, uint64(len(output))
	state := now.stored.Task.State
	if isTerminal(state) || awaitsCaller(state) && s.offset < now.stored.OutputBytes {
		// A client stops reading at such a status, so it must come after the rest.
		task.Status = a2a.TaskStatus{State: a2a.TaskStateWorking, Timestamp: task.Status.Timestamp}
		return []a2a.Event{task}, false, refusal
	}
	s.revision = now.stored.Task.Revision
	return []a2a.Event{task}, awaitsCaller(state), refusal
}

// latestWithin returns the latest messages that fit in so many bytes of JSON.
func latestWithin(history []*a2a.Message, room int) []*a2a.Message {
	for i, message := range slices.Backward(history) {
		// If this fails, so does encoding the event, which reports it.
		encoded, _ := json.Marshal(message)
		room -= len(encoded)
		if room < 0 {
			return history[i+1:]
		}
	}
	return history
}

func (s *stream) outputEvents(text string) (events []a2a.Event) {
	for piece := range piecesOf(text) {
		events = append(events, s.artifactEvent(outputFrom(s.offset, piece), s.offset > 0, false))
		s.offset += uint64(len(piece))
	}
	return events
}

// statusEvents gives nothing for a task that stopped with output still unsent. The next round sends that first.
func (s *stream) statusEvents(ctx context.Context, now *snapshot) (events []a2a.Event, last bool, _ *api.Error) {
	last = awaitsCaller(now.stored.Task.State)
	if last && s.offset < now.stored.OutputBytes {
		return nil, false, nil
	}
	status, refusal := now.status(ctx)
	if refusal != nil {
		return nil, false, refusal
	}
	results, refusal := now.results(ctx)
	for _, artifact := range results {
		if artifact.ID == resultArtifact {
			events = append(events, s.resultEvents(artifact.Parts[0].Text())...)
		} else {
			events = append(events, s.artifactEvent(artifact, false, true))
		}
	}
	s.revision = now.stored.Task.Revision
	return append(events, &a2a.TaskStatusUpdateEvent{TaskID: s.info.TaskID, ContextID: s.info.ContextID, Status: status}), last, refusal
}

func (s *stream) resultEvents(text string) (events []a2a.Event) {
	pieces := slices.Collect(piecesOf(text))
	for i, piece := range pieces {
		artifact := &a2a.Artifact{ID: resultArtifact, Name: resultArtifact, Parts: partsOf(piece, "", nil)}
		events = append(events, s.artifactEvent(artifact, i > 0, i == len(pieces)-1))
	}
	return events
}

func (s *stream) artifactEvent(artifact *a2a.Artifact, appends, last bool) a2a.Event {
	return &a2a.TaskArtifactUpdateEvent{TaskID: s.info.TaskID, ContextID: s.info.ContextID, Artifact: artifact, Append: appends, LastChunk: last}
}

// piecesOf splits text into pieces that each fit in an event.
func piecesOf(text string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for rest := text; rest != ""; {
			piece := prefixOf(rest, maxEventTextBytes)
			rest = rest[len(piece):]
			if !yield(piece) {
				return
			}
		}
	}
}
