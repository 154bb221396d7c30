package bridge

import (
	"context"
	"errors"
	"regexp"
	"strings"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
)

// stepNumber matches the prefix of a Commit's error. The model made no Commit, so it is removed.
var stepNumber = regexp.MustCompile(`^step \d+: `)

// toolAdvice puts the cluster's advice in the tools' terms.
var toolAdvice = strings.NewReplacer(
	"ask an operator for it with RequestAuthority", "ask for it with request_authority",
	"list the agents", "see: list what=agents",
)

func refusalIn(err error) *api.Error {
	refusal, _ := errors.AsType[*api.Error](err)
	return refusal
}

// explain turns any failure into a refusal that tells a model what to do next.
func (t *toolCall) explain(err error) *api.Error {
	refusal := refusalIn(err)
	switch {
	case refusal == nil && errors.Is(err, context.DeadlineExceeded):
		refusal = refuse.With(api.ReasonNoCoordinator, "no answer came in time")
	case refusal == nil:
		return refuse.With("FAILED", "%v. Tell your user.", err)
	}
	message := toolAdvice.Replace(stepNumber.ReplaceAllString(refusal.Message, ""))
	switch refusal.Reason {
	case api.ReasonNoCoordinator:
		cause, _, _ := strings.Cut(message, "; ")
		message = "the Ruche cluster cannot be reached (" + clip(cause, itemBytes) + "). " +
			"While it is down, tasks and claims stay as they are. " +
			"Try again; if it lasts, tell your user, who can start a local cluster with: ruche up"
	case api.ReasonOutcomeUnknown:
		message = "the cluster did not answer, so this may or may not have happened. Make the same call again: that is safe"
	case api.ReasonLeaseExpired:
		message = "your hold on your tasks and claims ended during this call. Call status before you go on"
	case api.ReasonUnauthenticated, api.ReasonClusterChanged:
		message += ". Only your user can mend this; tell them"
	}
	return refuse.With(refusal.Reason, "%s", message)
}
