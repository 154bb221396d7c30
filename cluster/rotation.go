package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cluster/internal/quietlog"
	"github.com/ruchehq/ruche/fsm"
	"github.com/ruchehq/ruche/internal/sleep"
	"github.com/ruchehq/ruche/internal/store"
	"github.com/ruchehq/ruche/internal/wire"
)

// rotationInterval is how often a node looks for its next step while the CA is being replaced.
const rotationInterval = 200 * time.Millisecond

// CAKeys holds a node's CAs: the one in use, and the next. Their private keys never pass through this package, so none can
// reach the log. A method that changes them has synced the change when it returns.
type CAKeys interface {
	// CAHashes returns "" for the next CA if there is none.
	CAHashes() (current, next string)
	// MakeCA makes a CA, and keeps it as the next.
	MakeCA() (*api.CARotation, error)
	// FetchCA gets the key of a rotation's CA from a member, and keeps that CA as the next.
	FetchCA(ctx context.Context, from wire.Peer, rotation *store.Rotation) error
	// PromoteCA puts the next CA in use, and drops the old one with every connection that rests on it alone.
	PromoteCA() error
}

// rotationState is what the replicated state says of the CA, at one moment.
type rotationState struct {
	*store.Authority
	hash       string
	membership uint64
	members    []*store.Node
}

func (n *Node) rotationState() (s rotationState) {
	n.replica.read(func(m fsm.Machine) {
		root := m.Root()
		s = rotationState{root.Authority, root.CaHash, root.Membership, m.Nodes()}
	})
	return s
}

func (s rotationState) isMember(id string) bool {
	return slices.ContainsFunc(s.members, func(node *store.Node) bool { return node.Id == id })
}

func (s rotationState) hasReplaced(hash string) bool {
	return slices.ContainsFunc(s.GetRotations(), func(r *store.Rotation) bool { return r.ReplacedHash == hash })
}

// isDoneBy reports whether the node that made a report has done the present step.
func (s rotationState) isDoneBy(report peerReport) bool {
	return report.isFresh() && report.CaHash == s.hash && report.NextCaHash == s.GetNext().GetHash()
}

// rotationLoop keeps this node's CAs in line with the state and, while the node coordinates, takes a rotation from step to
// step. One loop does both, so that nothing else changes the keys between its look at them and its action.
func (n *Node) rotationLoop() {
	log := quietlog.New(n.log)
	for n.ctx.Err() == nil {
		// In this order, a coordinator's state has every step that earlier coordinators logged.
		coordinates := n.proposer.Load() != nil
		s := n.rotationState()
		err := n.followRotation(s, coordinates)
		if err != nil && n.ctx.Err() == nil {
			log.Warn("cannot go on replacing the CA yet", "error", err)
		}
		var again <-chan time.Time
		if err != nil || fsm.IsRotating(s.Authority) {
			again = time.After(rotationInterval)
		}
		select {
		case <-n.ctx.Done():
		case <-n.replica.authorityChanged:
		case <-again:
		}
	}
}

// followRotation takes this node's next step, if it has one.
func (n *Node) followRotation(s rotationState, coordinates bool) error {
	current, next := n.config.Network.CAHashes()
	lacksNext := s.GetDistributing() && (s.Next == nil || s.Next.Hash != next)
	leader, follows := n.Leader()
	switch {
	case next != "" && next == s.hash:
		return n.promoteCA()
	case s.hasReplaced(current):
		return n.catchUpWithCA(s)
	case current != s.hash, !fsm.IsRotating(s.Authority):
		// After a start, the state can be older than the keys, which must not go back.
	case lacksNext && coordinates:
		// A key that an earlier coordinator made may be lost with it. No node uses that CA yet, so a new one can take its place.
		return n.proposeCA(s)
	case lacksNext && s.Next != nil && follows:
		return n.fetchCA(leader, s.Next)
	case coordinates:
		return n.advanceIfAllDone(s)
	}
	return nil
}

func (n *Node) promoteCA() error {
	if err := n.config.Network.PromoteCA(); err != nil {
		return err
	}
	n.log.Info("now using the new CA")
	sleep.Wake(n.replica.authorityChanged)
	return nil
}

// catchUpWithCA is for a node that was started on a copy of its folder from before a rotation.
func (n *Node) catchUpWithCA(s rotationState) error {
	failures := errors.New("this node has a CA that was replaced, and no member gave it the new one")
	for _, node := range s.members {
		if node.Id == n.id {
			continue
		}
		err := n.fetchCA(wire.Peer{ID: node.Id}, s.Rotations[len(s.Rotations)-1])
		if err == nil {
			return n.promoteCA()
		}
		failures = errors.Join(failures, err)
	}
	return failures
}

func (n *Node) fetchCA(from wire.Peer, rotation *store.Rotation) error {
	ctx, cancel := context.WithTimeout(n.ctx, reportTTL)
	defer cancel()
	return n.config.Network.FetchCA(ctx, n.locate(from), rotation)
}

func (n *Node) proposeCA(s rotationState) error {
	rotation, err := n.config.Network.MakeCA()
	if err != nil {
		return err
	}
	return n.advanceRotation(s, rotation)
}

func (n *Node) advanceIfAllDone(s rotationState) error {
	sleep.Until(n.ctx, n.exchangeAll())
	if slices.ContainsFunc(s.members, func(node *store.Node) bool { return !s.isDoneBy(n.reportOf(node.Id)) }) {
		return nil
	}
	return n.advanceRotation(s, nil)
}

func (n *Node) advanceRotation(s rotationState, next *api.CARotation) error {
	request := &store.AdvanceCARotationRequest{Membership: s.membership, Next: next}
	if refusal := n.submitOwn(n.ctx, "AdvanceCARotation", request); refusal != nil {
		return refusal
	}
	return nil
}

// rotationAlarms names the nodes that hold up a rotation by being down.
func (n *Node) rotationAlarms() (alarms []string) {
	s := n.rotationState()
	for _, node := range s.members {
		if fsm.IsRotating(s.Authority) && !n.reportOf(node.Id).isFresh() {
			alarms = append(alarms, fmt.Sprintf("the CA cannot be replaced while %s is down, so the old one may still open the cluster; "+
				"start that node or remove it", node.Name))
		}
	}
	return alarms
}

// IsListed reports whether this node's state lists a member with this id. A state from before this node's CA was made lists none:
// a new node passes through such states as it catches up, and they may have the node whose removal led to that CA.
func (n *Node) IsListed(id string) bool {
	s := n.rotationState()
	current, _ := n.config.Network.CAHashes()
	return s.isMember(id) && (current == s.hash || current == s.GetNext().GetHash() || s.hasReplaced(current))
}

// MayHaveCAKey reports whether a node may be given the key of a CA: it is a member, and the CA is in force or is the next.
// A state that names a CA has every removal from before that CA was made.
func (n *Node) MayHaveCAKey(id, hash string) bool {
	s := n.rotationState()
	return s.isMember(id) && hash != "" && (hash == s.hash || hash == s.GetNext().GetHash())
}

// AwaitCA waits until this node's state is as new as a header's list of nodes, and this node uses that state's CA.
// It returns the CA's hash, or "" if that takes too long.
func (n *Node) AwaitCA(ctx context.Context, header *api.Header) (hash string) {
	ctx, cancel := context.WithTimeout(ctx, caughtUpTimeout)
	defer cancel()
	if !n.poll(ctx, func() bool {
		s := n.rotationState()
		hash, _ = n.config.Network.CAHashes()
		return s.membership >= header.GetMembership() && hash == s.hash
	}) {
		return ""
	}
	return hash
}

// CrossSigned returns the rotations, oldest first, whose cross-certificates clients are sent. It does not wait for an entry that
// is being applied. The next CA is included, since a node that has just started may use it before its state says so.
func (n *Node) CrossSigned() []*api.CARotation {
	a := n.replica.authority.Load()
	served := fsm.ShowRotations(a.GetRotations()[len(a.GetRotations())-int(a.GetServed()):]...)
	if a.GetNext() == nil {
		return served
	}
	return append(served, fsm.ShowRotations(a.Next)...)
}
