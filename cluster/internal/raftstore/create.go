package raftstore

import (
	"errors"
	"fmt"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/ruchehq/ruche/internal/disk"
)

// Create makes an empty log for the node with this id. It is safe to repeat.
func Create(dir, id string) error {
	return create(dir, id, func(*Store) error { return nil })
}

// Bootstrap makes the log of the founder with this id: the first configuration at index 1 in term 1, and then the given entry.
func Bootstrap(dir, id string, founders []raft.Server, entry *raft.Log) error {
	return create(dir, id, func(s *Store) error {
		config := raft.DefaultConfig()
		config.LocalID = raft.ServerID(id)
		servers := raft.Configuration{Servers: founders}
		if err := raft.BootstrapCluster(config, s, &s.Stable, raft.NewInmemSnapshotStore(), nil, servers); err != nil {
			return err
		}
		return s.StoreLog(entry)
	})
}

// BootstrapFromSnapshot is Bootstrap for a cluster that starts from a state. Raft counts on from the term and index of end.
func BootstrapFromSnapshot(dir string, self raft.Server, end Position, state raft.FSMSnapshot) error {
	return create(dir, string(self.ID), func(s *Store) error {
		if err := errors.Join(s.Stable.set(keyTerm, encodeUint64(end.Term)), s.openSnapshots(hclog.NewNullLogger())); err != nil {
			return err
		}
		// Raft uses this transport only to encode addresses for its oldest versions.
		_, transport := raft.NewInmemTransport("")
		servers := raft.Configuration{Servers: []raft.Server{self}}
		sink, err := s.Snapshots.Create(raft.SnapshotVersionMax, end.Index, end.Term, servers, 1, transport)
		if err != nil {
			return err
		}
		return state.Persist(sink)
	})
}

func create(dir, id string, fill func(*Store) error) error {
	s, err := openLog(dir, func(error) {})
	if err != nil {
		return err
	}
	if owner := s.Stable.get(keyOwner); owner != nil && string(owner) != id {
		return errors.Join(fmt.Errorf("%s holds another node's log; use an empty folder", dir), s.Close())
	}
	err = s.Stable.set(keyOwner, []byte(id))
	if err == nil {
		err = fill(s)
	}
	return errors.Join(err, s.Close(), disk.SyncDir(dir))
}
