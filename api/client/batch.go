package client

import (
	"errors"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
)

// sendBatches splits many sends into commits.
type sendBatches struct {
	sends []*api.SendRequest
	// order holds the indexes of those to send.
	order              []int
	maxSteps, maxBytes int
	// ignores, if set, reports whether to leave out a send that the cluster has refused, and go on.
	ignores func(index int, refusal *api.Error) bool
}

// each calls commit with the steps of each batch, and their indexes. If the cluster refuses a send, it returns a
// [*StepError], and all that come before that send have been committed.
func (b sendBatches) each(commit func(steps []*api.Step, chosen []int) error) error {
	for len(b.order) > 0 {
		steps := b.next()
		err := commit(steps, b.order[:len(steps)])
		var refusal *api.Error
		switch {
		case err == nil:
			b.order = b.order[len(steps):]
		case !errors.As(err, &refusal) || !isDecision(refusal):
			return err
		case len(steps) == 1 && b.ignores != nil && b.ignores(b.order[0], refusal):
			b.order = b.order[1:]
		case len(steps) == 1:
			refusal.Message = strings.TrimPrefix(refusal.Message, "step 1: ")
			return &StepError{b.order[0], b.sends[b.order[0]].Step, refusal}
		default:
			// Halving finds the step at fault, or a size that the cluster's limits allow.
			b.maxSteps = len(steps) / 2
		}
	}
	return nil
}

// next returns the first send that is left, and as many more as fit.
func (b sendBatches) next() (steps []*api.Step) {
	bytes := 0
	for _, i := range b.order[:min(len(b.order), b.maxSteps)] {
		bytes += proto.Size(b.sends[i])
		if bytes > b.maxBytes && len(steps) > 0 {
			break
		}
		steps = append(steps, &api.Step{Step: &api.Step_Send{Send: b.sends[i]}})
	}
	return steps
}
