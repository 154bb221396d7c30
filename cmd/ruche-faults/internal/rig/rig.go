// Package rig runs real node processes, and gives the means to hurt them and
// their network and disks. It sets them up with an operator's own commands.
package rig

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/ruchehq/ruche/cmd/ruche-faults/internal/history"
	"github.com/ruchehq/ruche/internal/sleep"
)

const (
	// patience bounds the wait for something that a healed cluster must do.
	patience = time.Minute
	// HookedVersion is the version of a test build.
	HookedVersion = "faults"
	// hooksVariable names the file that a test build obeys.
	hooksVariable = "RUCHE_FAULTS"
)

// Options shape a rig.
type Options struct {
	Binary, Dir string
	Nodes       int
	// Disks gives each node a file system of its own, and Namespaces a network. Both need [Isolate].
	Disks, Namespaces bool
	// SnapshotAfter is passed to each node.
	SnapshotAfter string
	History       *history.History
}

// Rig is a cluster under test.
type Rig struct {
	Options
	// Slots has one more than Options.Nodes, for the cluster to grow into.
	Slots   []*Node
	Network Network
	// Hooked is set if the binary is a test build.
	Hooked        bool
	OperatorToken string
	// CA is in PEM.
	CA []byte
	// coordinator is the name that the latest reply gave.
	coordinator atomic.Pointer[lead]
	// unsettled is set while a new node may still lack its vote.
	unsettled atomic.Bool
}

type lead struct {
	epoch uint64
	name  string
}

// Network carries what the nodes say to each other. Clients always get through.
type Network interface {
	// Cut stops what one node sends to another, until Heal.
	Cut(from, to *Node) error
	// Fray delays, loses and repeats some of all that is sent, until Heal.
	Fray() error
	Heal() error
	// place gives a node its addresses.
	place(*Node) error
	close()
}

// New returns once all the nodes are healthy voters. Close the rig even if it fails.
func New(ctx context.Context, o Options) (*Rig, error) {
	r := &Rig{Options: o}
	var version struct{ Version string }
	if err := r.Command(ctx, &version, "version"); err != nil {
		return r, fmt.Errorf("%s is not a ruche that can be tested: %w", o.Binary, err)
	}
	r.Hooked = version.Version == HookedVersion
	r.Network = newRelays(r)
	if o.Namespaces {
		r.Network = &bridge{}
	}
	for i := range o.Nodes + 1 {
		n := &Node{rig: r, Index: i, Slot: fmt.Sprint("n", i+1), wanted: i < o.Nodes}
		n.home = filepath.Join(o.Dir, n.Slot)
		r.Slots = append(r.Slots, n)
		if err := os.MkdirAll(n.home, 0o700); err != nil {
			return r, err
		}
		if err := r.Network.place(n); err != nil {
			return r, err
		}
		if err := n.makeDisk(); err != nil {
			return r, err
		}
	}
	if err := r.found(ctx); err != nil {
		return r, err
	}
	return r, r.Mend(ctx)
}

func (r *Rig) found(ctx context.Context) (err error) {
	first := r.Slots[0]
	var founded struct{ OperatorToken string }
	if err := r.Command(ctx, &founded, append([]string{"admin", "init"}, first.identity()...)...); err != nil {
		return err
	}
	r.CA, err = os.ReadFile(filepath.Join(first.Dir(), "ca.pem"))
	if err != nil {
		return err
	}
	r.OperatorToken, first.joined = founded.OperatorToken, true
	return cmp.Or(os.WriteFile(filepath.Join(r.Dir, "ca.pem"), r.CA, 0o600), first.Start())
}

// URLs returns where each slot takes calls.
func (r *Rig) URLs() (urls []string) {
	for _, n := range r.Slots {
		urls = append(urls, n.URL)
	}
	return urls
}

// Environment lets a program reach the cluster, and keeps it from the user's own.
func (r *Rig) Environment(token string) []string {
	env := slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "RUCHE_") })
	env = append(env, "RUCHE_CONTEXT="+filepath.Join(r.Dir, "context.json"))
	if token == "" {
		return env
	}
	return append(env, "RUCHE_TOKEN="+token, "RUCHE_ENDPOINTS="+strings.Join(r.URLs(), ","), "RUCHE_CA="+filepath.Join(r.Dir, "ca.pem"))
}

// Command runs ruche as the operator, and decodes what it prints unless into is nil.
func (r *Rig) Command(ctx context.Context, into any, args ...string) error {
	var said bytes.Buffer
	cmd := exec.CommandContext(ctx, r.Binary, append(args, "--json")...)
	// As a flag, the timeout would be refused by the commands that call no cluster.
	cmd.Env, cmd.Stderr = append(r.Environment(r.OperatorToken), "RUCHE_TIMEOUT=5s"), &said
	out, err := cmd.Output()
	if err != nil {
		return fmt.Errorf("ruche %s: %w: %s", strings.Join(args[:min(len(args), 2)], " "), err, bytes.TrimSpace(said.Bytes()))
	}
	if into == nil {
		return nil
	}
	return json.Unmarshal(out, into)
}

// Insist repeats a step until it works, as it must on a healed cluster.
func Insist(ctx context.Context, step func() error) error {
	for start := time.Now(); ; {
		err := step()
		if err == nil || time.Since(start) > patience || !sleep.For(ctx, 100*time.Millisecond) {
			return err
		}
	}
}

// Observe takes in the coordinator that a reply names.
func (r *Rig) Observe(epoch uint64, name string) {
	if known := r.coordinator.Load(); name != "" && (known == nil || epoch > known.epoch) {
		r.coordinator.Store(&lead{epoch, name})
	}
}

// Members returns the nodes that have joined, with the latest known coordinator first.
func (r *Rig) Members() []*Node {
	members := slices.DeleteFunc(slices.Clone(r.Slots), func(n *Node) bool { return !n.isMember() })
	if known := r.coordinator.Load(); known != nil {
		if i := slices.IndexFunc(members, func(n *Node) bool { return n.Name() == known.name }); i > 0 {
			members[0], members[i] = members[i], members[0]
		}
	}
	return members
}

// Close ends every process, and frees what the rig holds. The logs stay.
func (r *Rig) Close() (err error) {
	for _, n := range r.Slots {
		n.Kill()
		err = errors.Join(err, n.dropDisk())
	}
	if r.Network != nil {
		r.Network.close()
	}
	return err
}
