package rig

import (
	"context"
	"fmt"
	"os"
	"slices"
)

// Grow begins to add a node, and Mend finishes that. It returns nil if no slot is free.
func (r *Rig) Grow(ctx context.Context) *Node {
	i := slices.IndexFunc(r.Slots, func(n *Node) bool { return !n.isMember() })
	if i < 0 {
		return nil
	}
	n := r.Slots[i]
	n.change(func() { n.wanted = true })
	r.unsettled.Store(true)
	// Under other faults this may fail.
	_ = n.join(ctx)
	return n
}

// Shrink begins to remove a node, and Mend finishes that.
func (r *Rig) Shrink(ctx context.Context, n *Node) {
	n.change(func() { n.wanted = false })
	_ = r.Command(ctx, nil, "admin", "remove", n.Name())
}

// join is safe to repeat.
func (n *Node) join(ctx context.Context) error {
	var invite struct{ Token string }
	if err := n.rig.Command(ctx, &invite, "admin", "invite", "--ttl", "24h"); err != nil {
		return err
	}
	if err := n.rig.Command(ctx, nil, append([]string{"admin", "join", invite.Token}, n.identity()...)...); err != nil {
		return err
	}
	n.change(func() { n.joined = true })
	return n.Start()
}

func (n *Node) leave(ctx context.Context) error {
	n.Excuse()
	if err := n.rig.Command(ctx, nil, "admin", "remove", n.Name()); err != nil {
		return err
	}
	n.endExcuse()
	n.change(func() { n.joined, n.ruined, n.generation = false, false, n.generation+1 })
	return os.RemoveAll(n.Dir())
}

// Mend does what an operator would once the faults have ended: it starts what has stopped, and
// replaces what is ruined. After a change of members it waits, so that no damage ever adds up to a majority.
func (r *Rig) Mend(ctx context.Context) error {
	for _, n := range r.Slots {
		n.endExcuse()
	}
	if err := r.startAll(); err != nil {
		return err
	}
	changed := r.unsettled.Swap(false)
	for _, n := range r.Slots {
		var leaves, wanted bool
		n.change(func() { leaves, wanted = n.joined && (n.ruined || !n.wanted), n.wanted })
		if leaves {
			if err := r.insistRunning(ctx, func() error { return n.leave(ctx) }); err != nil {
				return err
			}
		}
		changed = changed || leaves
		if wanted && !n.isMember() {
			if err := r.insistRunning(ctx, func() error { return n.join(ctx) }); err != nil {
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

// insistRunning restarts, between tries, any node that a fault has only now brought down.
func (r *Rig) insistRunning(ctx context.Context, step func() error) error {
	return Insist(ctx, func() error {
		if err := r.startAll(); err != nil {
			return err
		}
		return step()
	})
}

// AwaitHealthy returns once every node is a healthy voter.
func (r *Rig) AwaitHealthy(ctx context.Context) error {
	return r.insistRunning(ctx, func() error {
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
