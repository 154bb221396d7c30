package raftstore

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"runtime"
	"sync"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
)

// The keys that Ruche adds to Raft's.
const (
	// keyOwner is the id of the node that the log belongs to. Bolt opens an empty file as a new one,
	// so without this key, a node whose file was emptied would vote as if it had never acknowledged anything.
	keyOwner = "owner"
	// keyCovered is the index up to which only the snapshot has the data. With an
	// empty log, nothing else would show that the snapshot is missing.
	keyCovered = "covered"
	// keySnapshots holds the checksums of the last two snapshots' descriptions.
	keySnapshots = "snapshots"
	// keyRemoved is set once the node has been removed from its cluster.
	keyRemoved = "removed"
	// keyFurthest is the term and index that the log had reached when its end was last deleted.
	keyFurthest = "furthest"
	// keyMarks holds the mark that each node is known to have reached.
	keyMarks = "marks"
)

// Raft's own keys.
const (
	keyTerm          = "CurrentTerm"
	keyVoteTerm      = "LastVoteTerm"
	keyVoteCandidate = "LastVoteCand"
)

var recordKey = []byte("RucheFacts")

// StableStore is Raft's stable store. All of it is one Bolt record, a CRC-32C and then JSON,
// so that damage cannot pass for a term or a vote that was never stored.
type StableStore struct {
	store *Store

	mu     sync.Mutex
	values map[string][]byte
}

func (ss *StableStore) load() (err error) {
	defer recoverDamage(&err)()
	ss.values = map[string][]byte{}
	record, err := ss.store.bolt.Get(recordKey)
	switch {
	case errors.Is(err, raftboltdb.ErrKeyNotFound):
		return nil
	case err != nil:
		return err
	case len(record) < crc32.Size || binary.BigEndian.Uint32(record) != crc32.Checksum(record[crc32.Size:], castagnoli):
		return errors.New("the record of its term and vote fails its checksum")
	}
	if err := json.Unmarshal(record[crc32.Size:], &ss.values); err != nil {
		return err
	}
	if ss.values == nil {
		return errors.New("the record of its term and vote is null")
	}
	for _, key := range []string{keyTerm, keyVoteTerm, keyCovered} {
		if value := ss.values[key]; value != nil && len(value) != len(encodeUint64(0)) {
			return fmt.Errorf("its record of %s is not a number", key)
		}
	}
	ss.store.durable.raise(markOf(ss.values))
	return nil
}

func (ss *StableStore) get(key string) []byte {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	return bytes.Clone(ss.values[key])
}

func (ss *StableStore) set(key string, value []byte) error {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	next := maps.Clone(ss.values)
	next[key] = bytes.Clone(value)
	if key == keyVoteTerm {
		// Raft stores a vote's term and then its candidate. A crash between the two would leave the previous
		// candidate with a vote in the new term, whatever its log (hashicorp/raft#661).
		delete(next, keyVoteCandidate)
	}
	data, err := json.Marshal(next)
	if err != nil {
		return err
	}
	record := append(binary.BigEndian.AppendUint32(nil, crc32.Checksum(data, castagnoli)), data...)
	if err := ss.store.write(func() error { return ss.store.bolt.Set(recordKey, record) }); err != nil {
		return err
	}
	ss.values = next
	ss.store.durable.raise(markOf(next))
	return nil
}

func encodeUint64(value uint64) []byte {
	return binary.BigEndian.AppendUint64(nil, value)
}

// Get returns the error that Raft expects for a missing key, which it recognises by its text.
func (ss *StableStore) Get(key []byte) ([]byte, error) {
	if value := ss.get(string(key)); value != nil {
		return value, nil
	}
	return nil, raftboltdb.ErrKeyNotFound
}

// GetUint64 implements raft.StableStore.
func (ss *StableStore) GetUint64(key []byte) (uint64, error) {
	value, err := ss.Get(key)
	if err != nil {
		return 0, err
	}
	return binary.BigEndian.Uint64(value), nil
}

// Set implements raft.StableStore.
func (ss *StableStore) Set(key, value []byte) error {
	return ss.set(string(key), value)
}

// SetUint64 implements raft.StableStore.
func (ss *StableStore) SetUint64(key []byte, value uint64) error {
	return ss.Set(key, encodeUint64(value))
}

// guardedStableStore is the stable store as a running Raft sees it.
type guardedStableStore struct {
	*StableStore
	// self is the address by which Raft names this node as a candidate.
	self       raft.ServerAddress
	isHeldBack func() bool
}

// Set refuses a held-back node's vote for itself. On a folder from when it was the only voter, that vote would elect it.
func (ss guardedStableStore) Set(key, value []byte) error {
	if string(key) == keyVoteCandidate && string(value) == string(ss.self) && ss.isHeldBack() {
		return ErrHeldBack
	}
	return ss.StableStore.Set(key, value)
}

// SetUint64 ends the calling goroutine if the write fails, because Raft would panic. The failure has stopped the node.
func (ss guardedStableStore) SetUint64(key []byte, value uint64) error {
	if err := ss.StableStore.SetUint64(key, value); err != nil {
		runtime.Goexit()
	}
	return nil
}
