package cluster

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/fsm"
	"github.com/ruchehq/ruche/internal/disk"
	"github.com/ruchehq/ruche/internal/store"
	"github.com/ruchehq/ruche/internal/wire"
)

// ErrRemoved means that a folder's node is no longer a member of its cluster.
var ErrRemoved = errors.New("this node was removed from its cluster")

func removed(dir string) error {
	return fmt.Errorf("%w; delete %s, which holds the cluster's data and keys; to come back, "+
		"run ruche admin invite, then ruche admin join with an empty folder", ErrRemoved, dir)
}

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
		// This writes the configuration at index 1, in term 1.
		if err := raft.BootstrapCluster(config, s, &s.facts, raft.NewInmemSnapshotStore(), nil, alone(node)); err != nil {
			return err
		}
		return s.StoreLog(&raft.Log{Index: fsm.GenesisIndex, Term: genesis.Epoch, Type: raft.LogCommand, Data: data})
	})
}

// Refound gives a restored cluster's first node its state, which has been through [fsm.Machine.Refound].
func Refound(dir string, state fsm.Machine) error {
	node, term := state.Nodes()[0], state.Header().Epoch
	return create(dir, node.Id, func(s *storage) error {
		// Epochs are terms, so Raft must count on from this one.
		if err := errors.Join(s.facts.set(factTerm, number(term)), s.openShelf(hclog.NewNullLogger())); err != nil {
			return err
		}
		// Raft wants a transport only to spell addresses for its oldest versions.
		_, spelling := raft.NewInmemTransport("")
		sink, err := s.snapshots.Create(raft.SnapshotVersionMax, state.Index(), term, alone(node), 1, spelling)
		if err != nil {
			return err
		}
		return (&snapshot{state.Snapshot(), &growth{}}).Persist(sink)
	})
}

func alone(node *store.Node) raft.Configuration {
	return raft.Configuration{Servers: []raft.Server{{ID: raft.ServerID(node.Id), Address: addressOf(node)}}}
}

func addressOf(node *store.Node) raft.ServerAddress {
	return raft.ServerAddress(wire.Peer{ID: node.Id, Addr: node.PeerAddr}.String())
}

func create(dir, id string, fill func(*storage) error) error {
	s, err := openLog(dir, func(error) {})
	if err != nil {
		return err
	}
	if owner := s.facts.get(factOwner); owner != nil && string(owner) != id {
		return errors.Join(fmt.Errorf("%s holds another node's log; use an empty folder", dir), s.Close())
	}
	if err = s.facts.set(factOwner, []byte(id)); err == nil {
		err = fill(s)
	}
	return errors.Join(err, s.Close(), disk.SyncDir(dir))
}

func openLog(dir string, fail func(error)) (s *storage, err error) {
	s = &storage{dir: dir, fail: fail}
	s.facts.storage = s
	if s.bolt, err = openBolt(dir); err != nil {
		return nil, err
	}
	if s.cached, err = raft.NewLogCache(cachedEntries, s); err == nil {
		err = s.facts.load()
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func openStorage(dir, id string, log hclog.Logger, fail func(error)) (*storage, error) {
	if _, err := os.Stat(filepath.Join(dir, logFile)); errors.Is(err, fs.ErrNotExist) {
		return nil, Damaged(dir, fmt.Errorf("%s is missing", logFile))
	}
	s, err := openLog(dir, fail)
	switch {
	case errors.Is(err, errLocked):
		return nil, err
	case err != nil:
		return nil, explain(dir, err)
	case string(s.facts.get(factOwner)) != id:
		err = s.damaged(fmt.Errorf("%s has been emptied, or is another node's", logFile))
	case s.facts.get(factRemoved) != nil:
		err = removed(dir)
	default:
		if err = s.openShelf(log); isNoDamage(err) {
			err = cannotOpen(dir, err)
		}
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// isNoDamage tells the failures after which a folder is still good. Nobody must be told to discard it.
func isNoDamage(err error) bool {
	errno, _ := errors.AsType[syscall.Errno](err)
	return slices.Contains([]syscall.Errno{
		syscall.EACCES, syscall.EPERM, syscall.ENOSPC, syscall.EDQUOT, syscall.EFBIG, syscall.EROFS,
		syscall.ENOMEM, syscall.EMFILE, syscall.ENFILE,
	}, errno)
}

func cannotOpen(dir string, cause error) error {
	return fmt.Errorf("cannot open the data folder %s: %w; its data is not at fault, so put that right and start the node again", dir, cause)
}
