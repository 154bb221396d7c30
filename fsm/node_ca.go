package fsm

import (
	"cmp"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
)

// A rotation of the CA has three steps, each logged by the coordinator: it has made a CA; every member holds that CA's key, so
// it is now in force; every member has dropped the old one. Only certificates are logged. docs/design.md has the argument.

// maxRotations bounds the chain of certificates that a client is sent, and the rotations that Describe lists.
const maxRotations = 8

// IsRotating reports whether the nodes are replacing the CA. The record may be nil.
func IsRotating(a *store.Authority) bool {
	return a.GetDistributing() || a.GetUnconfirmed() > 0
}

// confirmedRotations leaves out a CA that some node may not use yet, since a client that hears of one stops trusting the last.
func confirmedRotations(a *store.Authority) []*api.CARotation {
	return ShowRotations(a.GetRotations()[:len(a.GetRotations())-int(a.GetUnconfirmed())]...)
}

// ShowRotations converts stored rotations to their API messages.
func ShowRotations(stored ...*store.Rotation) (shown []*api.CARotation) {
	for _, r := range stored {
		shown = append(shown, &api.CARotation{
			ReplacedHash: r.ReplacedHash, Hash: r.Hash, Certificate: r.Certificate, CrossCertificate: r.CrossCertificate,
		})
	}
	return shown
}

func (t *tx) rotateCA(req *api.RotateCARequest) (*api.RotateCAResponse, *api.Error) {
	a := cmp.Or(proto.CloneOf(t.root.Authority), &store.Authority{})
	switch {
	case req.Finish && IsRotating(a):
		return nil, refuse.With(api.ReasonUnsafeChange, "the nodes are still replacing the CA; see: ruche admin status")
	case req.Finish && a.Served == 0, IsRotating(a):
		return &api.RotateCAResponse{}, nil
	case req.Finish:
		a.Served = 0
	case a.Served >= maxRotations:
		return nil, refuse.With(api.ReasonUnsafeChange,
			"clients of %d replaced CAs are still served; first run: ruche admin rotate-ca --finish", a.Served)
	default:
		a.Distributing = true
		// The holder of the old key may have made an invite, with which it would join and be given the new key.
		t.invites.Clear()
	}
	t.setAuthority(a)
	return &api.RotateCAResponse{Changed: true}, nil
}

func (t *tx) advanceCARotation(req *store.AdvanceCARotationRequest) (*store.AdvanceCARotationResponse, *api.Error) {
	a := proto.CloneOf(t.root.Authority)
	if req.Membership != t.root.Membership || !IsRotating(a) {
		return &store.AdvanceCARotationResponse{}, nil
	}
	removed := uint64(t.removed.Len())
	switch {
	case a.Distributing && req.Next != nil:
		a.Next = &store.Rotation{
			ReplacedHash: req.Next.ReplacedHash, Hash: req.Next.Hash, Certificate: req.Next.Certificate, CrossCertificate: req.Next.CrossCertificate,
		}
		a.RemovedNodes = removed
	case req.Next != nil, a.Distributing && a.Next == nil:
		return nil, refuse.Invalid("that is not the next step of the rotation")
	case a.RemovedNodes != removed:
		// The node that has been removed since may hold the newest key, so the rotation starts again.
		a.Distributing, a.Next = true, nil
	case a.Distributing:
		setRoot(t, &t.root.CaHash, a.Next.Hash)
		a.Rotations = append(a.Rotations, a.Next)
		a.Distributing, a.Next = false, nil
		a.Unconfirmed++
		a.Served++
		a.Rotations = a.Rotations[max(len(a.Rotations)-max(maxRotations, int(a.Served)), 0):]
		// They pin the old CA.
		t.invites.Clear()
	default:
		// Until now, the old key could create invites and sign-ins through a node that had yet to drop it.
		a.Unconfirmed, a.EndedSignIns = 0, t.root.Serial
		t.invites.Clear()
	}
	t.setAuthority(a)
	return &store.AdvanceCARotationResponse{}, nil
}

// setAuthority also raises the membership in every header, which makes clients call Describe.
func (t *tx) setAuthority(a *store.Authority) {
	setRoot(t, &t.root.Authority, a)
	setRoot(t, &t.root.Membership, t.root.Membership+1)
}
