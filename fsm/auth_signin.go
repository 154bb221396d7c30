package fsm

import (
	"bytes"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
)

// A sign-in lets a browser read and review as its owner, without having the owner's token. Its code travels in a URL,
// so it works only once and briefly. The browser exchanges the code for a token that the browser generates.

const (
	codeTTL      = 2 * time.Minute
	signInTTL    = 12 * time.Hour
	maxSignIns   = 32
	signInAdvice = "; sign in again with: ruche ui"
)

func (op *operation) isOpenToSignIn() bool {
	return op.console || op.read && op.caller != operatorOnly
}

func (t *tx) createSignIn(req *api.CreateSignInRequest) (*api.CreateSignInResponse, *api.Error) {
	hash, err := t.checkNewSecret("codeHash", req.CodeHash)
	if err != nil {
		return nil, err
	}
	owner := t.agent.GetId()
	for _, serial := range t.signInsOf.IDs(owner) {
		if old := t.signIns.Get(serial); max(old.CodeEndsMs, old.TokenEndsMs) <= t.root.WallMs {
			t.signIns.Remove(old)
		}
	}
	if t.signInsOf.Count(owner) >= maxSignIns {
		// Remove the oldest unused code or, if there is none, the oldest sign-in.
		serials := t.signInsOf.IDs(owner)
		unused := slices.IndexFunc(serials, func(serial uint64) bool { return len(t.signIns.Get(serial).TokenHash) == 0 })
		t.signIns.Remove(t.signIns.Get(serials[max(unused, 0)]))
	}
	s := &store.SignIn{
		Serial: t.nextSerial(), Owner: owner, OwnerHash: bytes.Clone(t.credential),
		CodeHash: hash, CodeEndsMs: t.root.WallMs + codeTTL.Milliseconds(),
	}
	t.signIns.Put(s)
	return &api.CreateSignInResponse{ExpireTime: showTime(s.CodeEndsMs)}, nil
}

// signIn binds the code to one token, so that only that browser can repeat it.
func (t *tx) signIn(req *api.SignInRequest) (_ *api.SignInResponse, err *api.Error) {
	s := proto.CloneOf(t.viaSignIn)
	switch {
	case len(s.TokenHash) == 0:
		s.TokenHash, err = t.checkNewToken(req.TokenHash)
		if err != nil {
			return nil, err
		}
		s.TokenEndsMs = t.root.WallMs + signInTTL.Milliseconds()
		t.signIns.Put(s)
	case !isHash(req.TokenHash, s.TokenHash):
		return nil, refuse.With(api.ReasonForbidden, "another browser has used this sign-in code"+signInAdvice)
	}
	return &api.SignInResponse{ExpireTime: showTime(s.TokenEndsMs)}, nil
}

func (t *tx) signOut(*api.SignOutRequest) (*api.SignOutResponse, *api.Error) {
	if t.viaSignIn == nil {
		return nil, refuse.Invalid("this token is not a sign-in's; to end it, rotate it")
	}
	t.signIns.Remove(t.viaSignIn)
	return &api.SignOutResponse{}, nil
}

func (t *tx) authenticateCode(credential []byte) *api.Error {
	s := t.signInByCode[string(credential)]
	if s == nil || s.CodeEndsMs <= t.root.WallMs || !t.hasOwnerToken(s) {
		return refuse.With(api.ReasonUnauthenticated, "the sign-in code has expired, or is not from this cluster"+signInAdvice)
	}
	t.viaSignIn = s
	return t.authenticateToken(s.OwnerHash)
}

func (t *tx) authenticateSignIn(credential []byte) *api.Error {
	t.viaSignIn = t.signInByToken[string(credential)]
	switch {
	case !t.isValidCredential(credential):
		return refuse.With(api.ReasonUnauthenticated, "the sign-in has ended"+signInAdvice)
	case !t.op.isOpenToSignIn():
		return refuse.With(api.ReasonForbidden, "a sign-in only reads and reviews, so it may not call %s; use a token", t.op.name)
	}
	return t.authenticateToken(t.viaSignIn.OwnerHash)
}

// hasOwnerToken reports whether the token that created a sign-in still belongs to its owner. A rotation of the CA also ends
// a sign-in, since whoever had the old CA's key could create one with only the hash of that token.
func (m *machine) hasOwnerToken(s *store.SignIn) bool {
	if s.Serial <= m.root.Authority.GetEndedSignIns() {
		return false
	}
	if s.Owner == 0 {
		return bytes.Equal(s.OwnerHash, m.root.Operator)
	}
	return m.agentOf(s.OwnerHash).GetId() == s.Owner
}
