package nemesis

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/ruchehq/ruche/cmd/ruche-faults/internal/rig"
)

// Faults that corrupt a node leave Repair to replace it. They share the disk family, so that the disk is not full while
// they run.
var memberFaults = []Fault{
	{Name: "add", About: "join a node", family: "disk", inject: add},
	{Name: "remove", About: "remove a running node", family: "disk", inject: remove},
	{Name: "transfer", About: "hand the lead to another node", family: "lead", inject: transfer},
	{Name: "wipe", About: "erase a minority's folders", family: "disk", inject: wipe},
	{Name: "damage", About: "flip a bit in, cut short or delete a file of a minority", family: "disk", inject: corrupt(damage)},
	{Name: "amnesia", About: "erase the log of one that holds the latest writes, and offer it to those that lack them", inject: amnesia},
	{Name: "strand", About: "erase a minority and add a node, while all that have data are down", missing: needsManifest, inject: strand},
}

func add(s *injection) (string, error) {
	if n := s.Grow(s.ctx); n != nil {
		return n.Slot, nil
	}
	return "", nil
}

// remove takes a cluster down to one below its size at most.
func remove(s *injection) (string, error) {
	if len(s.members) < s.Nodes {
		return "", nil
	}
	n := s.one()[0]
	s.Shrink(s.ctx, n)
	return n.Slot, nil
}

func transfer(s *injection) (string, error) {
	successor := s.members[len(s.members)-1]
	// Under other faults it may be refused.
	if s.Command(s.ctx, nil, "admin", "transfer", successor.Name()) != nil {
		return "", nil
	}
	return successor.Slot, nil
}

// corrupt damages the folders of a minority, and restarts those nodes.
func corrupt(damageFolder func(*injection, *rig.Node) error) func(*injection) (string, error) {
	return onNodes((*injection).minority, func(s *injection, n *rig.Node) (func() error, error) {
		n.MarkCorrupted()
		return func() error { return nil }, errors.Join(n.WhileDown(func() error { return damageFolder(s, n) }), n.Start())
	})
}

func wipe(s *injection) (string, error) {
	if !s.Manifest {
		return corrupt(func(_ *injection, n *rig.Node) error { return os.RemoveAll(n.Dir()) })(s)
	}
	return onNodes((*injection).minority, func(_ *injection, n *rig.Node) (func() error, error) {
		return func() error { return nil }, n.Wipe()
	})(s)
}

func needsManifest(r *rig.Rig) string {
	if r.Manifest {
		return ""
	}
	return "--manifest"
}

// strand leaves running only empty nodes, which reach each other. They must not form a cluster of their own.
func strand(s *injection) (_ string, err error) {
	wiped := s.minority()
	if len(wiped) == 0 {
		return "", nil
	}
	for _, n := range s.members {
		n.Kill()
	}
	for _, n := range wiped {
		err = errors.Join(err, n.Wipe())
	}
	s.Grow(s.ctx)
	// Long enough for a cluster to form, and for calls to reach it.
	s.duration += 2 * time.Second
	s.wait()
	return slots(wiped), err
}

func damage(s *injection, n *rig.Node) error {
	// The log is most of what a node stores.
	paths := append(n.Files(), slices.Repeat([]string{filepath.Join(n.Dir(), "raft.db")}, 6)...)
	path := paths[s.random.IntN(len(paths))]
	data, err := os.ReadFile(path)
	used := len(bytes.TrimRight(data, "\x00"))
	if err != nil || used == 0 {
		return err
	}
	switch at := s.random.IntN(used); s.random.IntN(5) {
	case 0:
		return os.Remove(path)
	case 1:
		return os.Truncate(path, int64(at))
	default:
		data[at] ^= 1 << s.random.IntN(8)
		return os.WriteFile(path, data, 0o600)
	}
}

// amnesia lets a bare majority accept writes, and kills it. One of those nodes restarts with its keys but no log. If it
// voted, it would form a majority with the nodes that lack those writes.
func amnesia(s *injection) (string, error) {
	majority := len(s.members)/2 + 1
	if majority == len(s.members) {
		return "", nil
	}
	_, err := cut(s.Network, s.members, func(from, to, _ int) bool { return (from < majority) != (to < majority) })
	s.wait()
	// Kill the others too, or the traffic that the partition delayed would reach them.
	for _, n := range s.members {
		n.Kill()
	}
	wiped := s.members[majority-1]
	wiped.MarkCorrupted()
	err = errors.Join(err, s.Network.Heal(),
		os.Remove(filepath.Join(wiped.Dir(), "raft.db")), os.RemoveAll(filepath.Join(wiped.Dir(), "snapshots")))
	for _, n := range s.members[majority-1:] {
		err = errors.Join(err, n.Start())
	}
	// Long enough for an election, and writes after it.
	s.duration = 2 * time.Second
	s.wait()
	return wiped.Slot, err
}
