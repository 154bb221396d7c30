package rig

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/ruchehq/ruche/internal/clustersecret"
	"github.com/ruchehq/ruche/internal/pki"
	"github.com/ruchehq/ruche/internal/secret"
	"github.com/ruchehq/ruche/internal/sleep"
	"github.com/ruchehq/ruche/internal/store"
)

const (
	secretFile = "cluster-secret"
	tokenFile  = "operator-token"
	// coldStartFaults is how many faults come while the nodes first look for each other.
	coldStartFaults = 12
)

// keyFiles are where a node's key may be. A removed node that asks to join again uses the first.
var keyFiles = []string{"next.key", "node.key"}

func (r *Rig) writeSecrets() (err error) {
	shared := rand.Text() + rand.Text()
	r.OperatorToken = secret.New()
	r.secret, err = clustersecret.New(shared)
	return errors.Join(err, os.WriteFile(filepath.Join(r.Dir, secretFile), []byte(shared), 0o600),
		os.WriteFile(filepath.Join(r.Dir, tokenFile), []byte(r.OperatorToken), 0o600))
}

// manifestFlags returns nil unless the rig starts its nodes from a manifest.
func (n *Node) manifestFlags() []string {
	r := n.rig
	if !r.Manifest {
		return nil
	}
	var peers []string
	for _, slot := range r.Slots {
		peers = append(peers, slot.addresses[slices.Index(slot.addresses, "--peer-addr")+1])
	}
	return append([]string{
		"--name", n.Slot, "--peers", strings.Join(peers, ","), "--bootstrap-expect", fmt.Sprint(r.Nodes),
		"--cluster-secret-file", filepath.Join(r.Dir, secretFile), "--operator-token-file", filepath.Join(r.Dir, tokenFile),
	}, n.addresses...)
}

// coldStart starts the nodes in a seeded order, among kills, cuts and one wipe of the node that proposes the cluster.
func (r *Rig) coldStart(ctx context.Context) (err error) {
	random, founders := mathrand.New(mathrand.NewPCG(r.Seed, 1)), r.Slots[:r.Nodes]
	for _, i := range random.Perm(r.Nodes) {
		err = errors.Join(err, founders[i].join(ctx))
	}
	wipeAt := random.IntN(coldStartFaults)
	for i := range coldStartFaults {
		sleep.For(ctx, time.Duration(random.Int64N(int64(150*time.Millisecond))))
		switch n, other := founders[random.IntN(r.Nodes)], founders[random.IntN(r.Nodes)]; {
		case i == wipeAt:
			err = errors.Join(err, founders[0].Wipe())
		case random.IntN(3) == 0:
			err = errors.Join(err, r.Network.Heal(), r.Network.Cut(n, other))
		default:
			n.Kill()
			err = errors.Join(err, n.Start())
		}
	}
	if err := errors.Join(err, r.Network.Heal()); err != nil {
		return err
	}
	// A folder has the CA for good only once it is complete.
	err = Retry(ctx, func() (err error) {
		if _, err := os.Stat(filepath.Join(founders[0].Dir(), "node.json")); err != nil {
			return fmt.Errorf("the nodes have not formed a cluster: %w", err)
		}
		r.CA, err = os.ReadFile(filepath.Join(founders[0].Dir(), "ca.pem"))
		return errors.Join(err, os.WriteFile(filepath.Join(r.Dir, "ca.pem"), r.CA, 0o600))
	})
	if err != nil {
		return err
	}
	return r.Repair(ctx)
}

// Wipe restarts a node of a manifest on an empty folder. The cluster replaces it by itself, and Repair waits for that.
func (n *Node) Wipe() error {
	n.rig.growing.Store(true)
	return errors.Join(n.WhileDown(func() error { return os.RemoveAll(n.Dir()) }), n.Start())
}

// leaveManifest only erases a corrupted node. It removes one that is not wanted, and keeps that one's folder for its return.
func (n *Node) leaveManifest(ctx context.Context) error {
	var wanted, corrupted bool
	n.locked(func() { wanted, corrupted = n.wanted, n.corrupted })
	n.Kill()
	if !wanted {
		if err := n.removeByID(ctx); err != nil {
			return err
		}
	}
	n.locked(func() { n.joined, n.corrupted = false, false })
	if corrupted {
		return os.RemoveAll(n.Dir())
	}
	return nil
}

// removeByID removes the member that has the node's name now. By name, a delayed removal could hit its replacement.
func (n *Node) removeByID(ctx context.Context) error {
	var status struct {
		Coordinator string
		Nodes       []struct{ Name, ID string }
	}
	if err := n.rig.Command(ctx, &status, "admin", "status"); err != nil {
		return err
	}
	if status.Coordinator == "" {
		return errors.New("there is no coordinator")
	}
	for _, member := range status.Nodes {
		if member.Name == n.Slot {
			return n.rig.Command(ctx, nil, "admin", "remove", member.ID)
		}
	}
	return nil
}

func impersonateApplicant(n *Node) (*tls.Config, error) {
	for _, file := range keyFiles {
		if key, err := keyIn(n, file); err == nil {
			return clustersecret.TLSConfig(key)
		}
	}
	return nil, errors.New("the node has no key yet")
}

// relayManifest passes on one request that is made with the cluster secret. The relay needs that secret too, because a proof
// is good for only one TLS session. A request that a cut holds up is delivered late, even if its caller has gone.
func (s *relays) relayManifest(caller *tls.Conn, to *Node) error {
	return s.rig.secret.Answer(caller, func(id string, request *store.ManifestRequest) *store.ManifestAnswer {
		from, key := s.holderOf(id)
		if from == nil || !s.pass([2]int{from.Index, to.Index}) {
			return nil
		}
		ctx, cancel := context.WithTimeout(s.ctx, 2*relayTimeout)
		defer cancel()
		answer, err := s.rig.secret.Ask(ctx, to.listen, key, request)
		if err != nil || !s.pass([2]int{to.Index, from.Index}) || s.degraded.Load() && mathrand.IntN(4) == 0 {
			return nil
		}
		return answer
	})
}

// holderOf returns nil if no node of the rig has the key of this id.
func (s *relays) holderOf(id string) (*Node, pki.Key) {
	for _, n := range s.rig.Slots {
		for _, file := range keyFiles {
			if key, err := keyIn(n, file); err == nil && key.NodeID() == id {
				return n, key
			}
		}
	}
	return nil, pki.Key{}
}
