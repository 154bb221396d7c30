package fsm

import (
	"fmt"
	"testing"

	"github.com/ruchehq/ruche/api"
)

func (w *world) signIn(owner, browser string) {
	w.must(fmt.Sprintf("%s CreateSignIn codeHash=#code-%s", owner, browser))
	w.must(fmt.Sprintf("code-%s SignIn tokenHash=#%[1]s", browser))
}

func TestOneSignInTooManyEndsItsOwnersOldest(t *testing.T) {
	w := populated(t)
	w.signIn("c", "other")
	for i := range maxSignIns + 1 {
		w.signIn("b", fmt.Sprint("browser", i))
	}
	if got := w.try("browser0 GetCaller").Err.GetReason(); got != api.ReasonUnauthenticated {
		t.Errorf("the oldest got %q", got)
	}
	w.must("browser1 GetCaller")
	w.must("other GetCaller")
}

func TestUnusedCodesEndNoBrowsersSignIn(t *testing.T) {
	w := populated(t)
	w.signIn("b", "tab")
	for i := range 2 * maxSignIns {
		w.must(fmt.Sprintf("b CreateSignIn codeHash=#unused%d", i))
	}
	w.must("tab GetCaller")
}

func TestARestoreEndsEverySignIn(t *testing.T) {
	w := populated(t)
	w.signIn("b", "tab")
	w.restoreAsNewCluster(w.m, w.wall)
	if got := w.try("tab GetCaller").Err.GetReason(); got != api.ReasonUnauthenticated {
		t.Errorf("got %q", got)
	}
	w.must("b GetCaller")
}
