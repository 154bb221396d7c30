package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/settings"
	"github.com/ruchehq/ruche/cmd/ruche/internal/exit"
	"github.com/ruchehq/ruche/internal/refuse"
)

// report prints a failure and returns its exit code.
func report(s *session.Session, err error) int {
	refusal := exit.AsRefusal(err)
	details, _ := errors.AsType[exit.Detailed](err)
	if s.JSON {
		refusal.Message = strings.Join(append([]string{refusal.Message}, details.Lines...), "\n")
		s.Notes.JSONLine(refusal)
		return exit.Code(refusal.Reason)
	}
	s.ShowLosses(refusal.Header)
	if refusal.Reason == exit.ReasonFailed {
		s.Notes.Line("ruche: %s", refusal.Message)
	} else {
		s.Notes.Line("ruche: %v", refusal)
	}
	for _, detail := range details.Lines {
		s.Notes.Line("  %s", detail)
	}
	if hint := hint(s.Settings, err, refusal); hint != "" {
		s.Notes.Line("hint: %s", hint)
	}
	return exit.Code(refusal.Reason)
}

// sayStillTrying explains a command that would otherwise seem to hang until its timeout.
func sayStillTrying(s *session.Session, cause error) {
	s.Note("ruche: still trying, for up to %v: %s", s.Timeout, exit.AsRefusal(cause).Message)
}

func hint(cfg *settings.Settings, err error, refusal *api.Error) string {
	var given exit.Hinted
	switch {
	case errors.As(err, &given):
		return given.Hint
	case len(refusal.Conflicts) > 0:
		return "review it with: " + cfg.Suggest("conflict", "show", refusal.Conflicts[0].Id)
	case refusal.Claim.GetReason() != "":
		return refusal.Claim.Agent + " gave the reason " + refuse.Quote(refusal.Claim.Reason)
	case refusal.Lease != nil:
		return "if that process is gone: " + cfg.Suggest("lease", "open", "--takeover", refusal.Lease.Id)
	case refusal.Reason == api.ReasonNotRecipient:
		return "list your own with: " + cfg.Suggest("deliveries")
	case refusal.Reason == api.ReasonUnknownRecipient:
		return "list the agents with: " + cfg.Suggest("agent", "list")
	case refusal.Reason == api.ReasonOutcomeUnknown && cfg.WasTyped("idempotency-key"):
		return "run the same command again; its --idempotency-key makes that safe"
	case refusal.Reason == api.ReasonOutcomeUnknown:
		return "check the effect before you run it again; a command with --idempotency-key is always safe to repeat"
	}
	return ""
}

func exitCodesTopic() *cobra.Command {
	var text strings.Builder
	text.WriteString("The exit code tells the kind of failure, and never changes. With --json, standard\n" +
		"error gets an object with the reason, the message and whether the command applied.\n")
	for code, entry := range exit.Codes {
		fmt.Fprintf(&text, "\n %2d  %s", code, entry.Meaning)
		if entry.Reasons != nil {
			fmt.Fprintf(&text, "\n     %s", strings.Join(entry.Reasons, ", "))
		}
	}
	return &cobra.Command{Use: "exit-codes", Short: "What each exit code means", Long: text.String()}
}
