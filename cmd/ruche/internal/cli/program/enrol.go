package program

import (
	"context"
	"os"
	"slices"
	"time"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/tokens"
	"github.com/ruchehq/ruche/internal/sleep"
)

// enrolPause spaces out a worker's tries at enrolling again.
const enrolPause = time.Second

const enrolHelp = `With RUCHE_ENROLMENT_TOKEN and no other token, it first adds an agent for itself. With
--as NAME, that is saved and kept across restarts. Otherwise it is ephemeral: the cluster
retires it once this process has gone, and this process enrols again if it was only cut off.`

// enrolIfNeeded gives a wrapper an agent if it has an enrolment token and no other.
func enrolIfNeeded(ctx context.Context, s *session.Session, w *wrapper) error {
	if s.EnrolmentToken() == "" || s.TokenFile != "" || os.Getenv("RUCHE_TOKEN") != "" && !s.WasTyped("as") {
		return nil
	}
	return enrolWrapper(ctx, s, w, s.As)
}

// enrolAgain replaces an ephemeral agent that has been retired. It keeps trying through an outage.
func enrolAgain(ctx context.Context, s *session.Session, w *wrapper) error {
	passing := []string{api.ReasonNoCoordinator, api.ReasonOverloaded, api.ReasonOutcomeUnknown}
	for sleep.For(ctx, enrolPause) {
		err := enrolWrapper(ctx, s, w, "")
		if !slices.Contains(passing, api.ReasonOf(err)) {
			return err
		}
	}
	return ctx.Err()
}

func enrolWrapper(ctx context.Context, s *session.Session, w *wrapper, name string) error {
	name, o, err := tokens.Enrol(ctx, s, name, true)
	if o == nil {
		return err
	}
	if !o.Saved {
		s.Enrolled, w.ephemeral = o.Token, o.Ephemeral
	}
	s.Note("ruche: enrolled as %s", name)
	return nil
}
