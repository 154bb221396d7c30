package cluster

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/internal/disk"
	"github.com/ruchehq/ruche/internal/store"
	"github.com/ruchehq/ruche/internal/wire"
)

// ownerKey holds the id of the node that the log belongs to. Bolt opens an
// empty file as a new one; without this check such a node would vote as if it
// had never acknowledged anything.
var ownerKey = []byte("RucheNode")

// Prepare gives a joining node an empty log. It is safe to repeat.
func Prepare(dir, id string) error {
	return create(dir, id, func(*storage) error { return nil })
}

// Found gives a cluster's first node its log. The batch comes from [fsm.Genesis].
func Found(dir string, genesis *store.Batch) error {
	node := genesis.GetGenesis().GetNode()
	data, err := proto.Marshal(genesis)
	if err != nil {
		return err
	}
	return create(dir, node.GetId(), func(s *storage) error {
		config := raft.DefaultConfig()
		config.LocalID = raft.ServerID(node.Id)
		voters := raft.Configuration{Servers: []raft.Server{{ID: config.LocalID, Address: addressOf(node)}}}
		// This writes the configuration at index 1, in term 1.
		if err := raft.BootstrapCluster(config, s, s, raft.NewInmemSnapshotStore(), nil, voters); err != nil {
			return err
		}
		return s.StoreLog(&raft.Log{Index: 2, Term: genesis.Epoch, Type: raft.LogCommand, Data: data})
	})
}

func addressOf(node *store.Node) raft.ServerAddress {
	return raft.ServerAddress(wire.Peer{ID: node.Id, Addr: node.PeerAddr}.String())
}

func create(dir, id string, fill func(*storage) error) error {
	bolt, err := openBolt(dir)
	if err != nil {
		return err
	}
	if owner, _ := bolt.Get(ownerKey); owner != nil && string(owner) != id {
		return errors.Join(fmt.Errorf("%s holds another node's log; use an empty folder", dir), bolt.Close())
	}
	if err = bolt.Set(ownerKey, []byte(id)); err == nil {
		err = fill(&storage{BoltStore: bolt, dir: dir, fail: func(error) {}})
	}
	return errors.Join(err, bolt.Close(), disk.SyncDir(dir))
}

func openStorage(dir, id string, log hclog.Logger, fail func(error)) (*storage, error) {
	s := &storage{dir: dir, fail: fail}
	if _, err := os.Stat(filepath.Join(dir, logFile)); errors.Is(err, fs.ErrNotExist) {
		return nil, s.damaged(fmt.Errorf("%s is missing", logFile))
	}
	var err error
	if s.BoltStore, err = openBolt(dir); errors.Is(err, errLocked) || errors.Is(err, fs.ErrPermission) {
		return nil, err
	} else if err != nil {
		return nil, s.damaged(err)
	}
	if owner, _ := s.Get(ownerKey); string(owner) != id {
		return nil, errors.Join(s.damaged(fmt.Errorf("%s has been emptied, or is another node's", logFile)), s.Close())
	}
	if s.cached, err = raft.NewLogCache(cachedEntries, s); err == nil {
		s.snapshots, err = openShelf(s, log)
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}
