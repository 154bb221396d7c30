package bridge

import (
	"cmp"
	"fmt"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
)

// inputsOf returns the results that a task was given: those of its prerequisites, and of what it last waited for.
// The agent may be allowed to read none of those messages by their ids.
func (t *toolCall) inputsOf(m *message) (passages []passage, err error) {
	if len(m.After) == 0 && m.delivery.Attempt <= 1 {
		return nil, nil
	}
	if supported, err := t.c.Supports(t.ctx, api.FeatureTaskTrees); !supported {
		return nil, err
	}
	res, err := doList(t, t.c.ListInputs, &api.ListInputsRequest{DeliveryId: m.delivery.Id, Limit: pageSize})
	for _, input := range res.GetInputs() {
		if !input.State.HasEnded() {
			continue
		}
		name := fmt.Sprint("task ", input.MessageId)
		if input.Step != "" {
			name += " " + preview(input.Step)
		}
		author := "whoever ended it for " + input.Recipient
		result := passage{fmt.Sprintf("Input from %s (%s)", name, output.Enum(input.State)), author, input.Result}
		if len(input.Attachments) == 0 {
			// An input with no result still gets its heading.
			result.text = cmp.Or(result.text, "\n")
		}
		passages = append(passages, withAttachments(result, input.Attachments)...)
	}
	if res.GetNextPageToken() != "" {
		t.out.line("Only its first %d inputs can be shown here; ruche message %d shows all.", len(res.Inputs), m.Id)
	}
	return passages, err
}
