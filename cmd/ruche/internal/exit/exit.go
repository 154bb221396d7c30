// Package exit maps the reason for a failure to an exit code, and attaches hints and details to errors.
// It prints nothing.
package exit

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
)

// The reasons that only the command line gives.
const (
	ReasonFailed          = "FAILED"
	ReasonNothingToTake   = "NOTHING_TO_TAKE"
	ReasonJobIncomplete   = "JOB_INCOMPLETE"
	ReasonNotReady        = "NOT_READY"
	ReasonSuspended       = "SUSPENDED"
	ReasonChildIncomplete = "CHILD_INCOMPLETE"
)

// Hinted is an error with a line of advice, in the command line's terms rather than the API's.
type Hinted struct {
	error
	Hint string
}

func (h Hinted) Unwrap() error { return h.error }

// WithHint attaches a line of advice to an error.
func WithHint(err error, format string, args ...any) error {
	return Hinted{err, fmt.Sprintf(format, args...)}
}

// Detailed is an error with several causes, each of which gets a line.
type Detailed struct {
	error
	Lines []string
}

func (d Detailed) Unwrap() error { return d.error }

// maxDetails keeps a file that is wrong on every line from filling the screen.
const maxDetails = 20

// WithDetails attaches a line for each cause to an error, up to a limit.
func WithDetails[Cause any](err error, causes []Cause, line func(Cause) string) error {
	d := Detailed{error: err}
	for _, cause := range causes[:min(len(causes), maxDetails)] {
		d.Lines = append(d.Lines, line(cause))
	}
	if more := len(causes) - maxDetails; more > 0 {
		d.Lines = append(d.Lines, fmt.Sprintf("and %d more", more))
	}
	return d
}

// AsInvalid gives the reason INVALID to an error that has none.
func AsInvalid(err error) error {
	if api.ReasonOf(err) != "" {
		return err
	}
	return refuse.Invalid("%v", err)
}

// AsRefusal converts any error to an *api.Error, and keeps the text that was wrapped around it.
func AsRefusal(err error) *api.Error {
	refusal := &api.Error{Reason: ReasonFailed}
	if !errors.As(err, &refusal) && errors.Is(err, context.Canceled) {
		err = errors.New("interrupted")
	}
	refusal = proto.CloneOf(refusal)
	// Errors that were joined come one to a line.
	text := strings.ReplaceAll(strings.Replace(err.Error(), refusal.Reason+": ", "", 1), "\n", "; ")
	refusal.Message = strings.ToValidUTF8(text, "\uFFFD")
	return refusal
}

// The exit codes that have no particular reason.
const (
	OK    = 0
	Other = 1
)

// Codes is indexed by exit code. Scripts depend on it: add to the end, and never renumber.
var Codes = []struct {
	Meaning string
	Reasons []string
}{
	OK: {"Success.", nil},
	Other: {"Any failure that is not listed below.", []string{
		ReasonFailed, api.ReasonQuotaExceeded, api.ReasonClusterChanged, api.ReasonUnavailableOperation, api.ReasonUnsafeChange,
	}},
	2: {"The command line or its input is wrong.", []string{api.ReasonInvalid, api.ReasonTooLarge}},
	3: {"Something does not exist, or you may not see it.", []string{
		api.ReasonNotFound, api.ReasonUnknownRecipient, api.ReasonCompacted,
	}},
	4: {"Something else came first, or holds it.", []string{
		api.ReasonConflict, api.ReasonLeaseHeld, api.ReasonClaimHeld,
		api.ReasonAlreadyExists, api.ReasonAlreadyFinished, api.ReasonKeyReused,
	}},
	5: {"The caller is unknown, or lacks the authority.", []string{
		api.ReasonUnauthenticated, api.ReasonForbidden, api.ReasonNotRecipient,
	}},
	6: {"The lease or fence has ended. Stop the work that it guarded.", []string{api.ReasonLeaseExpired, api.ReasonStaleFence}},
	7: {"The cluster could not answer, and nothing changed. Try again.", []string{
		api.ReasonNoCoordinator, api.ReasonOverloaded, api.ReasonStaleEpoch, api.ReasonCallForgotten, api.ReasonCallCancelled,
	}},
	8:  {"The command may or may not have applied. Repeat it with the same --idempotency-key.", []string{api.ReasonOutcomeUnknown}},
	9:  {"There was nothing to take.", []string{ReasonNothingToTake}},
	10: {"The job has settled, and its outcome is failed or cancelled.", []string{ReasonJobIncomplete}},
	11: {"The readiness check ran, and the cluster failed it.", []string{ReasonNotReady}},
	12: {"The task must wait, and has been suspended. Its program should exit.", []string{ReasonSuspended}},
	13: {"The child that a task called has ended without completing.", []string{ReasonChildIncomplete}},
}

// Code returns the exit code for a reason.
func Code(reason string) int {
	for code, exit := range Codes {
		if slices.Contains(exit.Reasons, reason) {
			return code
		}
	}
	return Other
}
