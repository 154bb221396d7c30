package client_test

import (
	"context"
	"strings"
	"testing"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
)

func TestEnrolmentTokenOnlyCreatesItsAgents(t *testing.T) {
	c := newFixture(t, shared)
	enrolment, hash := client.NewToken()
	created, err := shared.Operator.CreateEnrolment(t.Context(), &api.CreateEnrolmentRequest{
		TokenHash: hash, NamePrefix: c.name + "-", Count: 1,
	})
	check(t, err)
	enroller := shared.Connect(enrolment)
	token, hash := client.NewToken()
	for range 2 {
		enrolled, err := enroller.Enrol(t.Context(), &api.EnrolRequest{TokenHash: hash})
		check(t, err)
		if enrolled.Agent.Name != c.name+"-1" {
			t.Fatalf("enrolled %v", enrolled.Agent)
		}
	}
	_, another := client.NewToken()
	_, err = enroller.Enrol(t.Context(), &api.EnrolRequest{TokenHash: another})
	wantRefusal(t, err, api.ReasonForbidden, notApplied)
	_, err = enroller.Put(t.Context(), create(c.name))
	if err == nil || !strings.Contains(err.Error(), "enrol") {
		t.Errorf("a Put with the enrolment token got %v", err)
	}

	// Its agents outlive it.
	_, err = shared.Operator.RevokeEnrolment(t.Context(), &api.RevokeEnrolmentRequest{EnrolmentId: created.Enrolment.Id})
	check(t, err)
	_, err = enroller.Enrol(t.Context(), &api.EnrolRequest{TokenHash: another})
	wantRefusal(t, err, api.ReasonUnauthenticated, notApplied)
	c.worker = shared.Connect(token)
	c.work(client.Worker{}, func(_ context.Context, task *client.Task) (string, error) { return task.Holder, nil })
	c.want(c.send(&api.SendRequest{}), completed, 1, c.name+"-1")
}
