package fsm

import (
	"encoding/hex"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
)

// agentOf returns the agent whose token this is, or was until a grace that has not ended.
func (m *machine) agentOf(credential []byte) *store.Agent {
	if agent := m.agentByToken[string(credential)]; agent != nil {
		return agent
	}
	if agent := m.agentByOldToken[string(credential)]; agent != nil && m.root.WallMs < agent.OldTokenEndsMs {
		return agent
	}
	return nil
}

func (m *machine) Knows(credential []byte, now Time) bool {
	defer m.viewAt(now)()
	return m.knows(credential)
}

func (m *machine) knows(credential []byte) bool {
	if agent := m.agentOf(credential); agent != nil {
		return !agent.Revoked && !m.isHeld(agent.Restored) && !m.isRemoving(agent.Swarm)
	}
	if s := m.signInByToken[string(credential)]; s != nil {
		return m.root.WallMs < s.TokenEndsMs && m.ownerStands(s)
	}
	if e := m.enrolmentByToken[string(credential)]; e != nil {
		return !m.isHeld(e.Restored) && !m.isRemoving(e.Swarm)
	}
	return len(credential) > 0 && string(credential) == string(m.root.Operator)
}

// isHeld reports whether a token has to wait for an operator.
func (m *machine) isHeld(restored bool) bool {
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

// checkNewSecret keeps any secret from standing for two callers.
func (t *tx) checkNewSecret(field, text string) ([]byte, *api.Error) {
	hash, err := checkHash(field, text)
	if err != nil {
		return nil, err
	}
	key := string(hash)
	if t.knows(hash) || t.enrolmentByToken[key] != nil || t.agentByToken[key] != nil || t.agentByOldToken[key] != nil ||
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
	if err = firstOf(err, checkSpan("grace", req.Grace)); err != nil {
		return nil, err
	}
	if !isHash(req.TokenHash, agent.TokenHash) {
		agent = proto.CloneOf(agent)
		agent.OldTokenHash, agent.OldTokenEndsMs = nil, 0
		// With no grace the token must go, or a wall clock that steps back would revive it.
		if grace := req.Grace.AsDuration(); grace > 0 && !t.isHeld(agent.Restored) {
			agent.OldTokenHash, agent.OldTokenEndsMs = agent.TokenHash, t.root.WallMs+grace.Milliseconds()
		}
		agent.Restored = false
		if agent.TokenHash, err = t.checkNewToken(req.TokenHash); err != nil {
			return nil, err
		}
		t.saveAgent(agent, api.EventType_EVENT_TYPE_AGENT_UPDATED)
	}
	return &api.RotateTokenResponse{Agent: t.showAgent(agent)}, nil
}

// setOperator ends the invites too: whoever had the old token may have made some.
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
