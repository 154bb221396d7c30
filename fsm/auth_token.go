package fsm

import (
	"cmp"
	"encoding/hex"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
)

// agentOf returns the agent that has this token, or that had it before a rotation whose grace period has not ended.
func (m *machine) agentOf(credential []byte) *store.Agent {
	if agent := m.agentByToken[string(credential)]; agent != nil {
		return agent
	}
	if agent := m.agentByOldToken[string(credential)]; agent != nil && m.root.WallMs < agent.OldTokenEndsMs {
		return agent
	}
	return nil
}

func (m *machine) IsValidCredential(credential []byte, now Time) bool {
	defer m.viewAt(now)()
	return m.isValidCredential(credential)
}

func (m *machine) isValidCredential(credential []byte) bool {
	if agent := m.agentOf(credential); agent != nil {
		return !agent.Revoked && !m.isTokenHeld(agent.Restored) && !m.isRemoving(agent.Swarm)
	}
	if s := m.signInByToken[string(credential)]; s != nil {
		return m.root.WallMs < s.TokenEndsMs && m.hasOwnerToken(s)
	}
	if e := m.enrolmentByToken[string(credential)]; e != nil {
		return !m.isTokenHeld(e.Restored) && !m.isRemoving(e.Swarm)
	}
	return len(credential) > 0 && string(credential) == string(m.root.Operator)
}

// isTokenHeld reports whether a token is from a restored backup, and an operator has yet to admit such tokens.
func (m *machine) isTokenHeld(restored bool) bool {
	return restored && m.root.TokensHeld
}

func tokenHeld() *api.Error {
	return refuse.With(api.ReasonUnauthenticated, "the cluster was restored from a backup, and the tokens in it are held; "+
		"an operator revokes those that had ended since, then runs: ruche admin admit-tokens")
}

func (t *tx) admitTokens(*api.AdmitTokensRequest) (*api.AdmitTokensResponse, *api.Error) {
	response := &api.AdmitTokensResponse{Admitted: t.root.TokensHeld}
	setRoot(t, &t.root.TokensHeld, false)
	return response, nil
}

func (t *tx) checkNewToken(tokenHash string) ([]byte, *api.Error) {
	return t.checkNewSecret("tokenHash", tokenHash)
}

// checkNewSecret refuses a secret that is already in use, so that no credential can identify two callers.
func (t *tx) checkNewSecret(field, text string) ([]byte, *api.Error) {
	hash, err := checkHash(field, text)
	if err != nil {
		return nil, err
	}
	key := string(hash)
	if t.isValidCredential(hash) || t.enrolmentByToken[key] != nil || t.agentByToken[key] != nil || t.agentByOldToken[key] != nil ||
		t.signInByCode[key] != nil || t.signInByToken[key] != nil {
		return nil, refuse.Invalid("that token is already in use; make a new one")
	}
	return hash, nil
}

func isHash(text string, hash []byte) bool {
	return strings.EqualFold(text, hex.EncodeToString(hash))
}

func (t *tx) rotateToken(req *api.RotateTokenRequest) (*api.RotateTokenResponse, *api.Error) {
	agent, err := t.findLiveAgent(req.Name)
	err = cmp.Or(err, checkDuration("grace", req.Grace))
	if err != nil {
		return nil, err
	}
	if !isHash(req.TokenHash, agent.TokenHash) {
		agent = proto.CloneOf(agent)
		agent.OldTokenHash, agent.OldTokenEndsMs = nil, 0
		// With no grace period the old token must be deleted, or a wall clock that steps back would make it work again.
		if grace := req.Grace.AsDuration(); grace > 0 && !t.isTokenHeld(agent.Restored) {
			agent.OldTokenHash, agent.OldTokenEndsMs = agent.TokenHash, t.root.WallMs+grace.Milliseconds()
		}
		agent.Restored = false
		agent.TokenHash, err = t.checkNewToken(req.TokenHash)
		if err != nil {
			return nil, err
		}
		t.saveAgent(agent, api.EventType_EVENT_TYPE_AGENT_UPDATED)
	}
	return &api.RotateTokenResponse{Agent: t.showAgent(agent)}, nil
}

// setOperator also removes all invites, since whoever had the old token may have created some.
func (t *tx) setOperator(req *store.SetOperatorRequest) (*store.SetOperatorResponse, *api.Error) {
	if isHash(req.TokenHash, t.root.Operator) {
		return &store.SetOperatorResponse{}, nil
	}
	hash, err := t.checkNewToken(req.TokenHash)
	if err != nil {
		return nil, err
	}
	setRoot(t, &t.root.Operator, hash)
	t.invites.Clear()
	return &store.SetOperatorResponse{}, nil
}
