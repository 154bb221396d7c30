package cluster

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

// The facts that we keep beside Raft's term and vote.
const (
	// factOwner is the id of the node that the log belongs to. Bolt opens an empty file
	// as a new one; without this, such a node would vote as if it had never acknowledged anything.
	factOwner = "owner"
	// factCovered is the index up to which only a snapshot has the data. With an
	// empty log, nothing else would show that the snapshot has gone.
	factCovered = "covered"
	// factSnapshots holds the checksums of the last two snapshots' descriptions.
	factSnapshots = "snapshots"
	factRemoved   = "removed"
	// factFurthest is the term and index that the log had reached when its end was last deleted.
	factFurthest = "furthest"
	// factMarks is how far each node is known to have got.
	factMarks = "marks"
)

// Raft's own keys.
const (
	factTerm          = "CurrentTerm"
	factVoteTerm      = "LastVoteTerm"
	factVoteCandidate = "LastVoteCand"
)

var factsKey = []byte("RucheFacts")

// facts is Raft's stable store. All of it is one record, a CRC-32C and then JSON,
// so that no damage can pass for a term or a vote that was never stored.
type facts struct {
	storage *storage

	mu     sync.Mutex
	values map[string][]byte
}

func (f *facts) load() (err error) {
	defer recoverDamage(&err)()
	f.values = map[string][]byte{}
	record, err := f.storage.bolt.Get(factsKey)
	switch {
	case errors.Is(err, raftboltdb.ErrKeyNotFound):
		return nil
	case err != nil:
		return err
	case len(record) < crc32.Size || binary.BigEndian.Uint32(record) != crc32.Checksum(record[crc32.Size:], castagnoli):
		return errors.New("the record of its term and vote fails its checksum")
	}
	if err := json.Unmarshal(record[crc32.Size:], &f.values); err != nil {
		return err
	} else if f.values == nil {
		return errors.New("the record of its term and vote is null")
	}
	for _, key := range []string{factTerm, factVoteTerm, factCovered} {
		if value := f.values[key]; value != nil && len(value) != len(number(0)) {
			return fmt.Errorf("its record of %s is not a number", key)
		}
	}
	f.storage.durable.raise(markOf(f.values))
	return nil
}

func (f *facts) get(key string) []byte {
	f.mu.Lock()
	defer f.mu.Unlock()
	return bytes.Clone(f.values[key])
}

func (f *facts) set(key string, value []byte) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	next := maps.Clone(f.values)
	next[key] = bytes.Clone(value)
	if key == factVoteTerm {
		// Raft stores a vote's term and then its candidate. A crash between the two would leave the previous
		// candidate with a vote in the new term, whatever its log (hashicorp/raft#661).
		delete(next, factVoteCandidate)
	}
	data, err := json.Marshal(next)
	if err != nil {
		return err
	}
	record := append(binary.BigEndian.AppendUint32(nil, crc32.Checksum(data, castagnoli)), data...)
	if err := f.storage.write(func() error { return f.storage.bolt.Set(factsKey, record) }); err != nil {
		return err
	}
	f.values = next
	f.storage.durable.raise(markOf(next))
	return nil
}

func number(value uint64) []byte {
	return binary.BigEndian.AppendUint64(nil, value)
}

// Get gives the very error that Raft looks for.
func (f *facts) Get(key []byte) ([]byte, error) {
	if value := f.get(string(key)); value != nil {
		return value, nil
	}
	return nil, raftboltdb.ErrKeyNotFound
}

func (f *facts) GetUint64(key []byte) (uint64, error) {
	value, err := f.Get(key)
	if err != nil {
		return 0, err
	}
	return binary.BigEndian.Uint64(value), nil
}

func (f *facts) Set(key, value []byte) error {
	return f.set(string(key), value)
}

func (f *facts) SetUint64(key []byte, value uint64) error {
	return f.Set(key, number(value))
}

// runningFacts does not return from a failure to store the term, at which Raft
// would panic. The node has been told why it must stop.
type runningFacts struct {
	*facts
	// self is the address by which Raft names this node as a candidate.
	self       raft.ServerAddress
	isHeldBack func() bool
}

// Set refuses a held-back node its own vote. A folder from when it was the only voter would need no other.
func (f runningFacts) Set(key, value []byte) error {
	if string(key) == factVoteCandidate && string(value) == string(f.self) && f.isHeldBack() {
		return errHeldBack
	}
	return f.facts.Set(key, value)
}

func (f runningFacts) SetUint64(key []byte, value uint64) error {
	if f.facts.SetUint64(key, value) != nil {
		runtime.Goexit()
	}
	return nil
}
