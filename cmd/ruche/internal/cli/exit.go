package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
)

const (
	exitOK    = 0
	exitOther = 1
)

// The reasons that only the command line gives.
const (
	reasonFailed        = "FAILED"
	reasonNothingToTake = "NOTHING_TO_TAKE"
	reasonJobIncomplete = "JOB_INCOMPLETE"
	reasonNotReady      = "NOT_READY"
)

// exits is indexed by exit code. Scripts depend on it: add to the end, and never renumber.
var exits = []struct {
	meaning string
	reasons []string
}{
	exitOK: {"Success.", nil},
	exitOther: {"Any failure that is not listed below.", []string{
		reasonFailed, api.ReasonQuotaExceeded, api.ReasonClusterChanged, api.ReasonUnavailableOperation, api.ReasonUnsafeChange,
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
	9:  {"There was nothing to take.", []string{reasonNothingToTake}},
	10: {"The job has settled, and its outcome is failed or cancelled.", []string{reasonJobIncomplete}},
	11: {"The readiness check ran, and the cluster failed it.", []string{reasonNotReady}},
}

func exitCode(reason string) int {
	for code, exit := range exits {
		if slices.Contains(exit.reasons, reason) {
			return code
		}
	}
	return exitOther
}

func exitCodesTopic() *cobra.Command {
	var text strings.Builder
	text.WriteString("The exit code tells the kind of failure, and never changes. With --json, standard\n" +
		"error gets an object with the reason, the message and whether the command applied.\n")
	for code, exit := range exits {
		fmt.Fprintf(&text, "\n %2d  %s", code, exit.meaning)
		if exit.reasons != nil {
			fmt.Fprintf(&text, "\n     %s", strings.Join(exit.reasons, ", "))
		}
	}
	return &cobra.Command{Use: "exit-codes", Short: "What each exit code means", Long: text.String()}
}

// hinted is an error with a line of advice in the command line's terms, where the cluster's are the API's.
type hinted struct {
	error
	hint string
}

func (h hinted) Unwrap() error { return h.error }

func withHint(err error, format string, args ...any) error {
	return hinted{err, fmt.Sprintf(format, args...)}
}

// detailed is an error with several causes, each of which gets a line.
type detailed struct {
	error
	lines []string
}

func (d detailed) Unwrap() error { return d.error }

// mostDetails keeps a file that is wrong on every line from filling the screen.
const mostDetails = 20

func withDetails[Cause any](err error, causes []Cause, line func(Cause) string) error {
	d := detailed{error: err}
	for _, cause := range causes[:min(len(causes), mostDetails)] {
		d.lines = append(d.lines, line(cause))
	}
	if more := len(causes) - mostDetails; more > 0 {
		d.lines = append(d.lines, fmt.Sprintf("and %d more", more))
	}
	return d
}

// asInvalid gives the reason INVALID to an error that has none.
func asInvalid(err error) error {
	if api.ReasonOf(err) != "" {
		return err
	}
	return refuse.Invalid("%v", err)
}

// report prints a failure and returns its exit code.
func (a *app) report(err error) int {
	refusal := asRefusal(err)
	details, _ := errors.AsType[detailed](err)
	if a.json {
		refusal.Message = strings.Join(append([]string{refusal.Message}, details.lines...), "\n")
		a.notes.JSONLine(refusal)
		return exitCode(refusal.Reason)
	}
	a.showLosses(refusal.Header)
	if refusal.Reason == reasonFailed {
		a.notes.Line("ruche: %s", refusal.Message)
	} else {
		a.notes.Line("ruche: %v", refusal)
	}
	for _, detail := range details.lines {
		a.notes.Line("  %s", detail)
	}
	if hint := a.hint(err, refusal); hint != "" {
		a.notes.Line("hint: %s", hint)
	}
	return exitCode(refusal.Reason)
}

// asRefusal gives every failure one shape, and keeps the phrases that were wrapped around it.
func asRefusal(err error) *api.Error {
	refusal := &api.Error{Reason: reasonFailed}
	if !errors.As(err, &refusal) && errors.Is(err, context.Canceled) {
		err = errors.New("interrupted")
	}
	refusal = proto.CloneOf(refusal)
	// Errors that were joined come one to a line.
	text := strings.ReplaceAll(strings.Replace(err.Error(), refusal.Reason+": ", "", 1), "\n", "; ")
	refusal.Message = strings.ToValidUTF8(text, "\uFFFD")
	return refusal
}

func (a *app) hint(err error, refusal *api.Error) string {
	var given hinted
	switch {
	case errors.As(err, &given):
		return given.hint
	case len(refusal.Conflicts) > 0:
		return "review it with: " + a.next("conflict", "show", refusal.Conflicts[0].Id)
	case refusal.Claim.GetReason() != "":
		return refusal.Claim.Agent + " gave the reason " + refuse.Quote(refusal.Claim.Reason)
	case refusal.Lease != nil:
		return "if that process is gone: " + a.next("lease", "open", "--takeover", refusal.Lease.Id)
	case refusal.Reason == api.ReasonNotRecipient:
		return "list your own with: " + a.next("deliveries")
	case refusal.Reason == api.ReasonUnknownRecipient:
		return "list the agents with: " + a.next("agent", "list")
	case refusal.Reason == api.ReasonOutcomeUnknown && a.wasTyped("idempotency-key"):
		return "run the same command again; its --idempotency-key makes that safe"
	case refusal.Reason == api.ReasonOutcomeUnknown:
		return "check the effect before you run it again; a command with --idempotency-key is always safe to repeat"
	}
	return ""
}
