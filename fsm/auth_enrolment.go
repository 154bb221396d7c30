package fsm

import (
	"cmp"
	"encoding/hex"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
	"github.com/ruchehq/ruche/internal/wire"
)

const (
	defaultEnrolments = 100
	// maxEnrolmentTokens bounds a swarm's enrolment tokens, including those that are used up.
	maxEnrolmentTokens = 1000
	enrolmentAdvice    = "; ask an operator for a new one"
)

func enrolmentDefaults(req *api.CreateEnrolmentRequest) {
	req.Count, req.Ttl = cmp.Or(req.Count, defaultEnrolments), cmp.Or(req.Ttl, durationpb.New(day))
	req.Grants = grantDefaults(req.Grants, req.NoDefaultGrants)
}

func (t *tx) createEnrolment(req *api.CreateEnrolmentRequest) (*api.CreateEnrolmentResponse, *api.Error) {
	if req.NamePrefix == "" || req.Ttl.AsDuration() == 0 {
		return nil, refuse.Invalid("an enrolment needs a namePrefix, such as worker-, and a ttl above 0")
	}
	prefix, badName := t.checkName("agent", req.NamePrefix)
	hash, badToken := t.checkNewToken(req.TokenHash)
	template := &store.Agent{}
	if err := cmp.Or(badName, badToken, checkDuration("ttl", req.Ttl), t.addGrants(template, req.Groups, req.Grants)); err != nil {
		return nil, err
	}
	// Expired tokens stay a while, so that their holders are told why they fail.
	for _, serial := range t.enrolmentsIn.IDs(t.swarm) {
		if old := t.enrolments.Get(serial); old.ExpiresMs+(7*day).Milliseconds() < t.root.WallMs {
			t.enrolments.Remove(old)
		}
	}
	if t.enrolmentsIn.Count(t.swarm) >= maxEnrolmentTokens {
		return nil, refuse.With(api.ReasonQuotaExceeded, "swarm %s has %d enrolment tokens; revoke some", t.swarm, maxEnrolmentTokens)
	}
	enrolment := &store.Enrolment{
		Serial: t.nextSerial(), Swarm: t.swarm, TokenHash: hash, NamePrefix: prefix, Groups: template.Groups,
		Grants: template.Grants, Count: req.Count, ExpiresMs: t.root.WallMs + req.Ttl.AsDuration().Milliseconds(),
	}
	t.enrolments.Put(enrolment)
	return &api.CreateEnrolmentResponse{Enrolment: t.showEnrolment(enrolment)}, nil
}

func (t *tx) listEnrolments(req *api.ListEnrolmentsRequest) (*api.ListEnrolmentsResponse, *api.Error) {
	enrolments, next, err := listPage(t, t.enrolmentsIn, t.swarm, req, func(serial uint64) *api.Enrolment {
		return t.showEnrolment(t.enrolments.Get(serial))
	})
	return &api.ListEnrolmentsResponse{Enrolments: enrolments, NextPageToken: next}, err
}

func (t *tx) revokeEnrolment(req *api.RevokeEnrolmentRequest) (*api.RevokeEnrolmentResponse, *api.Error) {
	enrolment := t.enrolments.Get(req.EnrolmentId)
	if enrolment.GetSwarm() != t.swarm {
		return nil, refuse.With(api.ReasonNotFound, "swarm %s has no enrolment %d; list them", t.swarm, req.EnrolmentId)
	}
	t.enrolments.Remove(enrolment)
	return &api.RevokeEnrolmentResponse{}, nil
}

func (t *tx) authenticateEnrolment(credential []byte) *api.Error {
	t.enrolment = t.enrolmentByToken[string(credential)]
	if t.enrolment == nil || t.isRemoving(t.enrolment.Swarm) {
		return refuse.With(api.ReasonUnauthenticated, "that is not an enrolment token of this cluster, or it was revoked"+enrolmentAdvice)
	}
	if t.isTokenHeld(t.enrolment.Restored) {
		return tokenHeld()
	}
	// At feature level 1 the log must apply as it does on the first release, which ignores the swarm.
	if named := t.meta.GetSwarm(); named != "" && wire.Fold(named) != t.enrolment.Swarm && t.root.Level >= 2 {
		return refuse.With(api.ReasonForbidden, "the enrolment token is for swarm %s, not %s; name that one, or leave the swarm out",
			t.enrolment.Swarm, refuse.Quote(named))
	}
	t.actor, t.swarm = "@enrolment-"+formatID(t.enrolment.Serial), t.enrolment.Swarm
	return nil
}

func (t *tx) enrol(req *api.EnrolRequest) (*api.EnrolResponse, *api.Error) {
	e := t.enrolment
	hash, _ := hex.DecodeString(req.TokenHash)
	switch earlier := t.agentByToken[string(hash)]; {
	case earlier.GetEnrolment() == e.Serial && (req.Name == "" || wire.Fold(req.Name) == earlier.Name):
		return &api.EnrolResponse{Agent: t.showAgent(earlier)}, nil
	case e.ExpiresMs <= t.root.WallMs:
		return nil, refuse.With(api.ReasonForbidden, "the enrolment token has expired"+enrolmentAdvice)
	case isFull(e) && t.replaceableAgent(e) == nil && req.Ephemeral:
		return nil, refuse.With(api.ReasonOverloaded,
			"the enrolment token has all its %d agents; try again once one has gone, or ask an operator for a larger count", e.Count)
	case isFull(e) && t.replaceableAgent(e) == nil:
		return nil, refuse.With(api.ReasonForbidden, "the enrolment token has created all its %d agents"+enrolmentAdvice, e.Count)
	case req.Name != "" && !strings.HasPrefix(wire.Fold(req.Name), e.NamePrefix):
		return nil, refuse.With(api.ReasonForbidden, "this token's agents have names that begin with %s; use one, or leave it out",
			e.NamePrefix)
	}
	if isFull(e) {
		t.retire(t.replaceableAgent(e))
	}
	e = proto.CloneOf(t.enrolments.Get(e.Serial))
	e.Used++
	agent := &store.Agent{Groups: e.Groups, Grants: e.Grants, Enrolment: e.Serial, Ephemeral: req.Ephemeral}
	if req.Ephemeral {
		agent.ReplaceableNs, agent.RetiresNs = t.root.ClockNs+int64(defaultTTL), t.root.ClockNs+int64(firstLeaseWithin)
	}
	if err := t.createAgent(agent, cmp.Or(req.Name, t.freeName(e)), req.TokenHash); err != nil {
		return nil, err
	}
	t.enrolments.Put(e)
	return &api.EnrolResponse{Agent: t.showAgent(agent)}, nil
}

func isFull(e *store.Enrolment) bool {
	return e.Used-e.Retired >= e.Count
}

// replaceableAgent returns an ephemeral agent of the enrolment that has no lease and may be replaced, or nil.
func (t *tx) replaceableAgent(e *store.Enrolment) *store.Agent {
	if first := t.replaceable.First(e.Serial); int64(first.Rank) <= t.root.ClockNs {
		return t.agentByID[first.ID]
	}
	return nil
}

// freeName numbers an enrolment's agents from 1. If that name is taken, it uses the new agent's revision as the number.
func (t *tx) freeName(e *store.Enrolment) string {
	free := e.NamePrefix + formatID(uint64(e.Used))
	for n := t.nextRevision(); t.agentNamed(free) != nil; n++ {
		free = e.NamePrefix + formatID(n)
	}
	return free
}

func (t *tx) showEnrolment(e *store.Enrolment) *api.Enrolment {
	return &api.Enrolment{
		Id: e.Serial, NamePrefix: e.NamePrefix, Groups: e.Groups, Grants: showGrants(e.Grants),
		Count: e.Count, Used: e.Used - e.Retired, TokenHeld: t.isTokenHeld(e.Restored), ExpireTime: showTime(e.ExpiresMs),
	}
}
