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

// Those that ruin a node leave it to Mend to replace. They share the disks' family, which must not fill under them.
var memberFaults = []Fault{
	{Name: "add", About: "join a node", family: "disk", bring: add},
	{Name: "remove", About: "remove a running node", family: "disk", bring: remove},
	{Name: "transfer", About: "hand the lead to another node", family: "lead", bring: transfer},
	{Name: "wipe", About: "erase a minority's folders", family: "disk", bring: ruin(wipe)},
	{Name: "damage", About: "flip a bit in, cut short or delete a file of a minority", family: "disk", bring: ruin(damage)},
	{Name: "amnesia", About: "erase the log of one that holds the latest writes, and offer it to those that lack them", bring: amnesia},
}

func add(s *scene) (string, error) {
	if n := s.Grow(s.ctx); n != nil {
		return n.Slot, nil
	}
	return "", nil
}

// remove takes a cluster down to one below its size at most.
func remove(s *scene) (string, error) {
	if len(s.members) < s.Nodes {
		return "", nil
	}
	n := s.one()[0]
	s.Shrink(s.ctx, n)
	return n.Slot, nil
}

func transfer(s *scene) (string, error) {
	heir := s.members[len(s.members)-1]
	// Under other faults it may be refused.
	if s.Command(s.ctx, nil, "admin", "transfer", heir.Name()) != nil {
		return "", nil
	}
	return heir.Slot, nil
}

// ruin harms the folders of a minority, and lets them try to run.
func ruin(harm func(*scene, *rig.Node) error) func(*scene) (string, error) {
	return upon((*scene).minority, func(s *scene, n *rig.Node) (func() error, error) {
		n.Ruin()
		return func() error { return nil }, errors.Join(n.WhileDown(func() error { return harm(s, n) }), n.Start())
	})
}

func wipe(_ *scene, n *rig.Node) error {
	return os.RemoveAll(n.Dir())
}

func damage(s *scene, n *rig.Node) error {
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

// amnesia lets a bare majority take writes, and kills it. One of those comes back with its keys and
// no log. If it voted, it would make a majority with the nodes that lack those writes.
func amnesia(s *scene) (string, error) {
	majority := len(s.members)/2 + 1
	if majority == len(s.members) {
		return "", nil
	}
	_, err := cut(s.Network, s.members, func(from, to, _ int) bool { return (from < majority) != (to < majority) })
	s.last()
	// The others die too, or what was held back would reach them.
	for _, n := range s.members {
		n.Kill()
	}
	forgetful := s.members[majority-1]
	forgetful.Ruin()
	err = errors.Join(err, s.Network.Heal(),
		os.Remove(filepath.Join(forgetful.Dir(), "raft.db")), os.RemoveAll(filepath.Join(forgetful.Dir(), "snapshots")))
	for _, n := range s.members[majority-1:] {
		err = errors.Join(err, n.Start())
	}
	// Long enough for an election, and writes after it.
	s.span = 2 * time.Second
	s.last()
	return forgetful.Slot, err
}
