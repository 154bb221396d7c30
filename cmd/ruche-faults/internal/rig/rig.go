// Package rig runs a cluster of real node processes, and provides the ways to inject faults into them, their network
// and their disks. It manages them only through the ruche command line.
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
	"github.com/ruchehq/ruche/internal/clustersecret"
	"github.com/ruchehq/ruche/internal/sleep"
)

const (
	// recoveryTimeout bounds the wait for something that a healed cluster must do.
	recoveryTimeout = time.Minute
	// HookedVersion is the version of a test build.
	HookedVersion = "faults"
	// hooksVariable names the file from which a test build reads its hooks.
	hooksVariable = "RUCHE_FAULTS"
)

// Options configure a rig.
type Options struct {
	Binary, Dir string
	Nodes       int
	// Disks gives each node a file system of its own, and Namespaces a network. Both need [Isolate].
	Disks, Namespaces bool
	// Manifest starts every node with the same command, in place of init, invite and join. Seed orders its first starts.
	Manifest bool
	Seed     uint64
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
	// secret is the cluster secret of a manifest.
	secret clustersecret.Secret
	// coordinator is the name that the latest reply gave.
	coordinator atomic.Pointer[leadership]
	// growing is set while a new node may not yet be a voter.
	growing       atomic.Bool
	archiveStarts atomic.Int64
}

type leadership struct {
	epoch uint64
	name  string
}

// Network carries the traffic between nodes. Clients always get through.
type Network interface {
	// Cut stops what one node sends to another, until Heal.
	Cut(from, to *Node) error
	// Degrade delays, drops and duplicates some of the traffic, until Heal.
	Degrade() error
	Heal() error
	// assignAddresses gives a node its addresses.
	assignAddresses(*Node) error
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
	if o.Namespaces {
		r.Network = &bridge{}
	} else {
		r.Network = newRelays(r)
	}
	if o.Manifest {
		if err := r.writeSecrets(); err != nil {
			return r, err
		}
	}
	for i := range o.Nodes + 1 {
		n := &Node{rig: r, Index: i, Slot: fmt.Sprint("n", i+1), wanted: i < o.Nodes}
		n.home = filepath.Join(o.Dir, n.Slot)
		r.Slots = append(r.Slots, n)
		if err := os.MkdirAll(n.home, 0o700); err != nil {
			return r, err
		}
		if err := r.Network.assignAddresses(n); err != nil {
			return r, err
		}
		if err := n.makeDisk(); err != nil {
			return r, err
		}
	}
	if o.Manifest {
		return r, r.coldStart(ctx)
	}
	if err := r.bootstrap(ctx); err != nil {
		return r, err
	}
	return r, r.Repair(ctx)
}

func (r *Rig) bootstrap(ctx context.Context) (err error) {
	first := r.Slots[0]
	var created struct{ OperatorToken string }
	if err := r.Command(ctx, &created, append([]string{"admin", "init"}, first.identity()...)...); err != nil {
		return err
	}
	r.CA, err = os.ReadFile(filepath.Join(first.Dir(), "ca.pem"))
	if err != nil {
		return err
	}
	r.OperatorToken, first.joined = created.OperatorToken, true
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
	return append(env, "RUCHE_TOKEN="+token, "RUCHE_ENDPOINTS="+strings.Join(r.URLs(), ","),
		"RUCHE_CA="+filepath.Join(r.Dir, "ca.pem"))
}

// Command runs ruche as the operator, and decodes what it prints unless into is nil.
func (r *Rig) Command(ctx context.Context, into any, args ...string) error {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, r.Binary, append(args, "--json")...)
	// As a flag, the timeout would be refused by the commands that call no cluster.
	cmd.Env, cmd.Stderr = append(r.Environment(r.OperatorToken), "RUCHE_TIMEOUT=5s"), &stderr
	out, err := cmd.Output()
	if err != nil {
		return fmt.Errorf("ruche %s: %w: %s", strings.Join(args[:min(len(args), 2)], " "), err, bytes.TrimSpace(stderr.Bytes()))
	}
	if into == nil {
		return nil
	}
	return json.Unmarshal(out, into)
}

// Retry repeats a step until it succeeds or recoveryTimeout has passed.
func Retry(ctx context.Context, step func() error) error {
	for start := time.Now(); ; {
		err := step()
		if err == nil || time.Since(start) > recoveryTimeout || !sleep.For(ctx, 100*time.Millisecond) {
			return err
		}
	}
}

// Observe records the coordinator that a reply names.
func (r *Rig) Observe(epoch uint64, name string) {
	if known := r.coordinator.Load(); name != "" && (known == nil || epoch > known.epoch) {
		r.coordinator.Store(&leadership{epoch, name})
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
