//go:build system && unix

package e2e

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/ruchehq/ruche/api"
)

func TestLock(t *testing.T) {
	t.Parallel()
	newLoneNode(t).share(map[string]func(*testing.T, *user){
		"streams, signals and the code pass through": lockPassesThrough,
		"one agent's locks exclude each other":       locksExclude,
		"shared locks exclude only the others":       sharedLocks,
		"a forced release stops the program":         forcedReleaseStops,
		"a forced release is never missed":           forcedReleaseIsReported,
	})
}

func (u *user) heldClaim() *api.Claim {
	u.t.Helper()
	return must(u.ListClaims(u.t.Context(), &api.ListClaimsRequest{Resource: "name:" + u.name}))(u.t).Claims[0]
}

func lockPassesThrough(t *testing.T, u *user) {
	cmd := u.command("lock", "name:"+u.name, "--", "sh", "-c",
		`trap 'echo bye >&2; exit 42' TERM; cat; echo $RUCHE_FENCE; : >running; `+until("never"))
	cmd.Stdin = strings.NewReader("fence ")
	p := u.launch(cmd)
	u.awaitFile("running")
	want := fmt.Sprintln("fence", u.heldClaim().Fence)
	p.signal(syscall.SIGTERM)
	if p.exits(42, "bye"); p.stdout() != want {
		t.Errorf("the program printed %q, want %q", p.stdout(), want)
	}
	u.lock(`kill -KILL $$`, "--wait", "0").exits(137, "")
	must(u.Claim(t.Context(), u.claim()))(t)
}

func locksExclude(t *testing.T, u *user) {
	g := u.newGrandchild("g")
	first := u.lock(g.script()+until("go")+`: >left`, "--reason", "migrating", "--grace", "100ms")
	g.awaitBirth()
	u.lock(`: >intruded`, "--wait", "0").exits(4, "CLAIM_HELD")
	u.lock(`: >intruded`, "--wait", "200ms").exits(4, "CLAIM_HELD")

	const alone = `[ -e left ] && mkdir inside && sleep 0.1 && rmdir inside`
	second := u.lock(alone)
	worker := u.work(`ruche lock name:$RUCHE_QUEUE -- sh -c '` + alone + ` && echo $RUCHE_OUTER_FENCE'`)
	task := u.submit(&api.SendRequest{MaxAttempts: 1})
	waiting := fmt.Sprintf("ruche: waiting for %s, who holds name:%[1]s under fence %d: migrating\n", u.name, u.heldClaim().Fence)
	second.awaitStderr(waiting)
	worker.awaitStderr(waiting)
	fence := u.delivery(task).Fence

	u.letGo()
	if second.exits(0, ""); second.stderr() != waiting || g.alive() || u.has("intruded") {
		t.Errorf("the second lock said %q; the first one's grandchild lives: %v", second.stderr(), g.alive())
	}
	first.exits(0, "")
	u.ends(task, completed, fmt.Sprintln(fence))
}

func sharedLocks(_ *testing.T, u *user) {
	u.lock(`: >running; `+until("never"), "--shared")
	u.awaitFile("running")
	u.lock("true", "--shared", "--wait", "0").exits(0, "")
	u.lock("true", "--wait", "0").exits(4, "CLAIM_HELD")
}

func (u *user) forceRelease() {
	u.t.Helper()
	must(u.operator.ForceRelease(u.t.Context(), &api.ForceReleaseRequest{Fence: u.heldClaim().Fence, Reason: "it is stuck"}))(u.t)
}

func forcedReleaseStops(t *testing.T, u *user) {
	g := u.newGrandchild("g")
	p := u.lock(`trap 'exit 0' TERM; `+g.script()+`wait`, "--ttl", "6s", "--grace", "100ms")
	g.awaitBirth()
	u.forceRelease()
	if p.exits(6, "it is stuck"); g.alive() {
		t.Error("the grandchild outlived the claim")
	}
}

// The program ends before the next renewal, and its own command takes the news of the loss.
func forcedReleaseIsReported(_ *testing.T, u *user) {
	p := u.lock(`: >running; `+until("go")+`ruche send `+u.name+` --body hello`, "--ttl", "1m")
	u.awaitFile("running")
	u.forceRelease()
	u.letGo()
	p.exits(6, "ruche: STALE_FENCE: the claim was lost")
	if _, last, _ := strings.Cut(p.stderr(), "STALE_FENCE"); !strings.Contains(last, "it is stuck") {
		u.t.Errorf("the reason is missing from %q", last)
	}
}
