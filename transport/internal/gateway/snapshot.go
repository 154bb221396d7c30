package gateway

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/store"
)

// What does not fit in these is given as a URL.
const (
	maxInlineFileBytes   = 1 << 20
	maxInlineOutputBytes = 4 << 20
)

const (
	resultArtifact = "result"
	outputArtifact = "output"
)

// snapshot turns a task, as it was at one moment, into A2A's types.
type snapshot struct {
	*agent
	a2a.TaskInfo
	stored *store.GetA2ATaskResponse
	// bytes is about how much memory it and what was made from it hold.
	bytes int
}

func (a *agent) takeSnapshot(ctx context.Context, id uint64, historyLength uint32) (*snapshot, *api.Error) {
	view, refusal := a.view(ctx, &store.GetA2ATaskRequest{TaskId: id, WithContent: true, HistoryLength: historyLength})
	if refusal != nil {
		return nil, refusal
	}
	info := a2a.TaskInfo{TaskID: a2a.TaskID(fmt.Sprint(id)), ContextID: contextIDOf(view)}
	return &snapshot{agent: a, TaskInfo: info, stored: view, bytes: proto.Size(view)}, nil
}

func (s *snapshot) task(ctx context.Context, withArtifacts bool) (*a2a.Task, *api.Error) {
	status, refusal := s.status(ctx)
	task := &a2a.Task{ID: s.TaskID, ContextID: s.ContextID, Status: status, History: s.history()}
	if refusal != nil || !withArtifacts {
		return task, refusal
	}
	task.Artifacts, refusal = s.results(ctx)
	if refusal != nil || s.stored.OutputBytes == 0 {
		return task, refusal
	}
	text, refusal := s.startOfOutput(ctx, maxInlineOutputBytes)
	output := outputFrom(0, text)
	if uint64(len(text)) < s.stored.OutputBytes {
		output.Parts = append(output.Parts, a2a.NewFileURLPart(s.outputURL(s.TaskID, len(text)), "text/plain"))
	}
	task.Artifacts = append(task.Artifacts, output)
	return task, refusal
}

// status has as its message the question, the worker's latest note, or why the task did not complete.
func (s *snapshot) status(ctx context.Context) (a2a.TaskStatus, *api.Error) {
	task, text := s.stored.Task, s.stored.Text
	status := a2a.TaskStatus{State: a2a.TaskState(task.State.String()), Timestamp: new(time.UnixMilli(task.ChangedMs))}
	switch {
	case task.Question != 0:
		files, refusal := s.files(ctx)
		status.Message = s.message(questionID(task.Question), a2a.MessageRoleAgent, partsOf(text, "", files))
		return status, refusal
	case text != "" && task.State != store.TaskState_TASK_STATE_COMPLETED:
		status.Message = s.message(fmt.Sprint("status-", task.Revision), a2a.MessageRoleAgent, partsOf(text, "", nil))
	}
	return status, nil
}

func questionID(messageID uint64) string {
	return fmt.Sprint("question-", messageID)
}

func (s *snapshot) message(id string, role a2a.MessageRole, parts []*a2a.Part) *a2a.Message {
	return &a2a.Message{ID: id, Role: role, Parts: parts, TaskID: s.TaskID, ContextID: s.ContextID}
}

// partsOf returns at least one part, as A2A requires.
func partsOf(text, contentType string, files []*a2a.Part) []*a2a.Part {
	if text == "" && len(files) > 0 {
		return files
	}
	first := a2a.NewTextPart(text)
	if contentType == typeJSON && json.Valid([]byte(text)) {
		first = a2a.NewDataPart(json.RawMessage(text))
	}
	first.MediaType = contentType
	return append([]*a2a.Part{first}, files...)
}

// history gives every file as a URL.
func (s *snapshot) history() (history []*a2a.Message) {
	for _, turn := range s.stored.History {
		var files []*a2a.Part
		for _, f := range turn.Attachments {
			files = append(files, s.linkTo(f))
		}
		id, role := cmp.Or(turn.CallerMessageId, fmt.Sprint("answer-", turn.MessageId)), a2a.MessageRoleUser
		if turn.IsQuestion {
			id, role = questionID(turn.MessageId), a2a.MessageRoleAgent
		}
		history = append(history, s.message(id, role, partsOf(turn.Text, turn.ContentType, files)))
	}
	return history
}

// results returns the result, and an artifact for each of its files.
func (s *snapshot) results(ctx context.Context) (artifacts []*a2a.Artifact, _ *api.Error) {
	state := s.stored.Task.State
	if !isTerminal(state) {
		return nil, nil
	}
	if state == store.TaskState_TASK_STATE_COMPLETED && s.stored.Text != "" {
		artifacts = append(artifacts, &a2a.Artifact{ID: resultArtifact, Name: resultArtifact, Parts: partsOf(s.stored.Text, "", nil)})
	}
	files, refusal := s.files(ctx)
	for _, f := range files {
		artifacts = append(artifacts, &a2a.Artifact{ID: a2a.ArtifactID("file:" + f.Filename), Name: f.Filename, Parts: []*a2a.Part{f}})
	}
	return artifacts, refusal
}

// files returns the files of the result or the question.
func (s *snapshot) files(ctx context.Context) (parts []*a2a.Part, _ *api.Error) {
	room := uint64(maxInlineFileBytes)
	for _, f := range s.stored.Attachments {
		part := s.linkTo(f)
		parts = append(parts, part)
		if f.Size > room {
			continue
		}
		room -= f.Size
		data := make([]byte, 0, f.Size)
		for uint64(len(data)) < f.Size {
			chunk, refusal := s.readFile(ctx, f.MessageId, f.Digest, uint64(len(data)))
			if refusal != nil {
				return nil, refusal
			}
			data = append(data, chunk.Data...)
		}
		part.Content = a2a.Raw(data)
		s.bytes += len(data)
	}
	return parts, nil
}

func (s *snapshot) linkTo(f *api.Attachment) *a2a.Part {
	return &a2a.Part{Content: s.fileURL(f), Filename: f.Name, MediaType: cmp.Or(f.ContentType, typeBinary)}
}

// startOfOutput returns up to so many bytes of the output that the task had at the snapshot.
func (s *snapshot) startOfOutput(ctx context.Context, most int) (string, *api.Error) {
	most = min(most, int(s.stored.OutputBytes))
	var text strings.Builder
	for text.Len() < most {
		more, refusal := s.readOutput(ctx, s.stored.DeliveryId, uint64(text.Len()))
		if refusal != nil {
			return "", refusal
		}
		text.WriteString(more)
	}
	s.bytes += text.Len()
	return prefixOf(text.String(), most), nil
}

// prefixOf returns as many whole characters as fit in so many bytes.
func prefixOf(text string, most int) string {
	if len(text) <= most {
		return text
	}
	for !utf8.RuneStart(text[most]) {
		most--
	}
	return text[:most]
}

// outputFrom returns the output artifact, with the text that begins at an offset in bytes.
func outputFrom(offset uint64, text string) *a2a.Artifact {
	part := a2a.NewTextPart(text)
	part.SetMeta("offset", offset)
	return &a2a.Artifact{ID: outputArtifact, Name: outputArtifact, Parts: []*a2a.Part{part}}
}
