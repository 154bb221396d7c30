//go:build system && unix

package e2e

import (
	"fmt"
	"slices"
	"syscall"
	"testing"

	"github.com/ruchehq/ruche/api"
)

// enrolling is a user whose shell has only an enrolment token.
type enrolling struct{ *user }

func newEnrolling(t *testing.T, count string) enrolling {
	c := newLoneNode(t)
	u := c.newUser(t)
	u.shell = u.with("RUCHE_TOKEN=", "RUCHE_ENROLMENT_TOKEN="+c.field("token", "enrolment", "create", "w-", "--count", count))
	return enrolling{u}
}

func (e enrolling) startWorker() *process {
	return e.work("ruche whoami", "--ttl", "3s")
}

func (e enrolling) agents() []*api.Agent {
	return must(e.ListAgents(e.t.Context(), &api.ListAgentsRequest{}))(e.t).Agents
}

func (e enrolling) awaitLease(name string) {
	eventually(e.t, name+" has a lease", func() bool {
		return slices.ContainsFunc(e.agents(), func(a *api.Agent) bool { return a.Name == name && a.Lease != nil })
	})
}

func TestACrashLoopGoesOnPastTheEnrolmentsCount(t *testing.T) {
	t.Parallel()
	e := newEnrolling(t, "2")
	for n := 1; n <= 5; n++ {
		worker := e.startWorker()
		e.awaitLease(fmt.Sprint("w-", n))
		worker.kill()
	}
	e.startWorker()
	e.awaitLease("w-6")
	e.ends(e.submit(&api.SendRequest{}), completed, "w-6")
	if left := slices.DeleteFunc(e.agents(), func(a *api.Agent) bool { return !a.Ephemeral }); len(left) > 2 {
		t.Errorf("the enrolled agents are %v", left)
	}
}

func TestARetiredWorkerEnrolsAgainAndARevokedOneDoesNot(t *testing.T) {
	t.Parallel()
	e := newEnrolling(t, "1")
	frozen := e.startWorker()
	e.awaitLease("w-1")
	frozen.signal(syscall.SIGSTOP)
	// The count is 1, so this takes the first one's place as soon as its lease has ended.
	other := e.startWorker()
	e.awaitLease("w-2")
	other.kill()
	frozen.signal(syscall.SIGCONT)
	e.awaitLease("w-3")
	e.ends(e.submit(&api.SendRequest{}), completed, "w-3")

	must(e.operator.RevokeAgent(t.Context(), &api.RevokeAgentRequest{Name: "w-3", Remove: true}))(t)
	frozen.exits(5, "UNAUTHENTICATED")
}

func TestAnEphemeralLockHasALeaseWhileItWaits(t *testing.T) {
	t.Parallel()
	e := newEnrolling(t, "1")
	held := must(e.Claim(t.Context(), e.claim()))(t)
	waiter := e.lock("ruche lease open")
	waiter.awaitStderr("waiting for")
	e.awaitLease("w-1")
	must(e.Release(t.Context(), &api.ReleaseRequest{Fence: held.Fence}))(t)
	waiter.exits(0, "")
}
