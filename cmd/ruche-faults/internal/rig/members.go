package rig

import (
	"context"
	"fmt"
	"os"
	"slices"
)

// Grow begins to add a node, and Repair finishes that. It returns nil if no slot is free.
func (r *Rig) Grow(ctx context.Context) *Node {
	i := slices.IndexFunc(r.Slots, func(n *Node) bool { return !n.isMember() })
	if i < 0 {
		return nil
	}
	n := r.Slots[i]
	n.locked(func() { n.wanted = true })
	r.growing.Store(true)
	// Under other faults this may fail.
	_ = n.join(ctx)
	return n
}

// Shrink begins to remove a node, and Repair finishes that.
func (r *Rig) Shrink(ctx context.Context, n *Node) {
	n.locked(func() { n.wanted = false })
	if r.Manifest {
		_ = n.removeByID(ctx)
		return
	}
	_ = r.Command(ctx, nil, "admin", "remove", n.Name())
}

// join is safe to repeat.
func (n *Node) join(ctx context.Context) error {
	if n.rig.Manifest {
		n.locked(func() { n.joined = true })
		return n.Start()
	}
	var invite struct{ Token string }
	if err := n.rig.Command(ctx, &invite, "admin", "invite", "--ttl", "24h"); err != nil {
		return err
	}
	if err := n.rig.Command(ctx, nil, append([]string{"admin", "join", invite.Token}, n.identity()...)...); err != nil {
		return err
	}
	n.locked(func() { n.joined = true })
	return n.Start()
}

func (n *Node) leave(ctx context.Context) error {
	if n.rig.Manifest {
		return n.leaveManifest(ctx)
	}
	n.AllowExit()
	if err := n.rig.Command(ctx, nil, "admin", "remove", n.Name()); err != nil {
		return err
	}
	n.disallowExit()
	n.locked(func() {
		n.joined, n.corrupted = false, false
		n.generation++
	})
	return os.RemoveAll(n.Dir())
}

// Repair does what an operator would after a fault: it restarts stopped nodes and replaces corrupted ones. After a
// membership change it waits for health, so that damage never accumulates on a majority.
func (r *Rig) Repair(ctx context.Context) error {
	for _, n := range r.Slots {
		n.disallowExit()
	}
	if err := r.startAll(); err != nil {
		return err
	}
	changed := r.growing.Swap(false)
	for _, n := range r.Slots {
		var leaves, wanted bool
		n.locked(func() { leaves, wanted = n.joined && (n.corrupted || !n.wanted), n.wanted })
		if leaves {
			if err := r.retryWithRestarts(ctx, func() error { return n.leave(ctx) }); err != nil {
				return err
			}
		}
		changed = changed || leaves
		if wanted && !n.isMember() {
			if err := r.retryWithRestarts(ctx, func() error { return n.join(ctx) }); err != nil {
				return err
			}
			changed = true
		}
	}
	if changed {
		return r.AwaitHealthy(ctx)
	}
	return nil
}

func (r *Rig) startAll() error {
	for _, n := range r.Members() {
		if err := n.Start(); err != nil {
			return err
		}
	}
	return nil
}

// retryWithRestarts restarts, between tries, any node that a fault has only now brought down.
func (r *Rig) retryWithRestarts(ctx context.Context, step func() error) error {
	return Retry(ctx, func() error {
		if err := r.startAll(); err != nil {
			return err
		}
		return step()
	})
}

// AwaitHealthy returns once every node is a healthy voter.
func (r *Rig) AwaitHealthy(ctx context.Context) error {
	return r.retryWithRestarts(ctx, func() error {
		var status struct {
			Nodes []struct {
				Name           string
				Voter, Healthy bool
			}
		}
		if err := r.Command(ctx, &status, "admin", "status"); err != nil {
			return err
		}
		var got, want []string
		for _, n := range status.Nodes {
			if !n.Voter || !n.Healthy {
				n.Name += " (no healthy voter)"
			}
			got = append(got, n.Name)
		}
		for _, n := range r.Members() {
			want = append(want, n.Name())
		}
		slices.Sort(want)
		if !slices.Equal(got, want) {
			return fmt.Errorf("the nodes are %q, and should be %q", got, want)
		}
		return nil
	})
}
