package raftstore

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math"
	"runtime"
	"time"

	"github.com/hashicorp/raft"
)

const (
	// EntryOverhead is added to an entry's size wherever the log is measured, so that empty entries count too.
	EntryOverhead = 1 << 10
	// Appends wait for each transaction that compacts the log. So one deletes only as many entries
	// as take about compactTime, from minCompactStep to maxCompactStep.
	minCompactStep, maxCompactStep = 16, 1024
	compactTime                    = 10 * time.Millisecond
	// An entry's key in Bolt is its index times keysPerEntry. Padding records follow an entry of over paddedBytes.
	keysPerEntry   = 8
	paddingRecords = 4
	paddedBytes    = 2 << 10
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// FirstIndex implements raft.LogStore.
func (s *Store) FirstIndex() (uint64, error) {
	key, err := s.bolt.FirstIndex()
	return key / keysPerEntry, err
}

// LastIndex implements raft.LogStore.
func (s *Store) LastIndex() (uint64, error) {
	syncErr := s.AwaitSynced(math.MaxUint64)
	key, err := s.bolt.LastIndex()
	return key / keysPerEntry, cmp.Or(syncErr, err)
}

func checksum(entry *raft.Log) []byte {
	head := binary.BigEndian.AppendUint64(make([]byte, 0, 17), entry.Index)
	head = binary.BigEndian.AppendUint64(head, entry.Term)
	sum := crc32.Checksum(append(head, byte(entry.Type)), castagnoli)
	return binary.BigEndian.AppendUint32(nil, crc32.Update(sum, castagnoli, entry.Data))
}

// StoreLog implements raft.LogStore.
func (s *Store) StoreLog(entry *raft.Log) error {
	return s.StoreLogs([]*raft.Log{entry})
}

// StoreLogs returns once the entries are synced, unless it is given the entry that ExpectOwn named.
func (s *Store) StoreLogs(entries []*raft.Log) error {
	s.activity.record()
	s.writeMu.Lock()
	async := s.writeErr == nil && s.takeOwn(entries)
	if async {
		s.appendAsync(entries[0])
		return nil
	}
	defer s.writeMu.Unlock()
	return s.appendLocked(entries)
}

func (s *Store) appendLocked(entries []*raft.Log) error {
	var records []*raft.Log
	for _, entry := range entries {
		records = appendRecords(records, entry)
	}
	start := time.Now()
	err := s.writeLocked(func() error { return s.bolt.StoreLogs(records) })
	if err == nil {
		s.durable.appended(PositionOf(entries[len(entries)-1]))
	}
	if s.OnAppend != nil {
		s.OnAppend(time.Since(start))
	}
	return err
}

// appendRecords adds the Bolt records of one entry. The checksum goes in Extensions, which nothing else uses.
//
// Bolt rewrites its whole last leaf at each append, and never splits a leaf of four keys, however large.
// Empty padding records push a large entry out of that leaf, so that it is written only once.
func appendRecords(records []*raft.Log, entry *raft.Log) []*raft.Log {
	record := *entry
	record.Index, record.Extensions = entry.Index*keysPerEntry, checksum(entry)
	records = append(records, &record)
	for i := uint64(1); i <= paddingRecords && len(entry.Data) > paddedBytes; i++ {
		records = append(records, &raft.Log{Index: record.Index + i, Type: raft.LogNoop})
	}
	return records
}

// GetLog stops the node and ends the calling goroutine if the entry is damaged. Given an error, Raft would panic or
// go on without the entry. raft.ErrLogNotFound is returned unwrapped, because Raft compares it with ==.
func (s *Store) GetLog(index uint64, entry *raft.Log) error {
	err := s.read(index, entry)
	if err != nil && !errors.Is(err, raft.ErrLogNotFound) {
		s.fail(Damaged(s.dir, err))
		runtime.Goexit()
	}
	return err
}

func (s *Store) read(index uint64, entry *raft.Log) (err error) {
	defer recoverDamage(&err)()
	// If the write failed, the entry is not found.
	_ = s.AwaitSynced(index)
	if err := s.bolt.GetLog(index*keysPerEntry, entry); err != nil {
		return err
	}
	key := entry.Index
	entry.Index = index
	if key != index*keysPerEntry || !bytes.Equal(entry.Extensions, checksum(entry)) {
		return fmt.Errorf("log entry %d fails its checksum", index)
	}
	entry.Extensions = nil
	return nil
}

// Entry returns an entry that the log must have.
func (s *Store) Entry(index uint64) (*raft.Log, error) {
	entry := &raft.Log{}
	err := s.read(index, entry)
	if errors.Is(err, raft.ErrLogNotFound) {
		err = fmt.Errorf("log entry %d is missing, and no snapshot has it", index)
	}
	return entry, err
}

// Replay passes apply the command entries that follow a snapshot, up to an index.
func (s *Store) Replay(snapshot Position, to uint64, apply func(*raft.Log) error) error {
	for index := snapshot.Index + 1; index <= to; index++ {
		entry, err := s.Entry(index)
		// An entry of an earlier term than the snapshot's was left by a deposed leader, and never committed.
		if err == nil && entry.Type == raft.LogCommand && entry.Term >= snapshot.Term {
			err = apply(entry)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// HasCommitted reports whether the log or the snapshot has an entry that is known to have committed.
func (s *Store) HasCommitted(committed Position) bool {
	entry, err := s.Entry(committed.Index)
	return err == nil && entry.Term == committed.Term || s.Snapshots.Latest().Index >= committed.Index
}

// checkLastEntry reads the last entry, and records its position. If it is not under the key that its index gives,
// the log has another layout or is damaged, and no entry may be trusted or deleted.
func (s *Store) checkLastEntry() error {
	key, err := s.bolt.LastIndex()
	if err != nil || key == 0 {
		return err
	}
	last, err := s.Entry(key / keysPerEntry)
	if err == nil {
		s.durable.appended(PositionOf(last))
	}
	return err
}

// OldestWithin returns the first index of the longest suffix of a range that fits in so many bytes, or to+1 if none does.
func (s *Store) OldestWithin(from, to uint64, bytes int64) uint64 {
	for index := to; index >= max(from, 1); index-- {
		entry, err := s.Entry(index)
		bytes -= EntryOverhead + int64(len(entry.Data))
		// An entry that cannot be read is of no use to a follower.
		if err != nil || bytes < 0 {
			return index + 1
		}
	}
	return from
}

// DeleteRange compacts the front of the log in steps. Any other range is deleted in one transaction,
// because a crash between steps would leave a gap.
func (s *Store) DeleteRange(from, to uint64) error {
	if err := s.saveFurthest(to); err != nil {
		return err
	}
	for step, fastest := uint64(minCompactStep), time.Hour; ; {
		first, err := s.FirstIndex()
		if err != nil {
			return err
		}
		if first == 0 || first < from || first+step > to {
			return s.delete(from, to)
		}
		start := time.Now()
		if err := s.delete(first, first+step-1); err != nil {
			return err
		}
		// Only the time beyond the fastest step counts. A slow disk is slow at any size, so smaller steps would not help.
		took := time.Since(start)
		fastest = min(fastest, took)
		if took-fastest < compactTime/2 {
			step = min(2*step, maxCompactStep)
		} else if took-fastest > compactTime {
			step = max(step/2, minCompactStep)
		}
	}
}

func (s *Store) delete(from, to uint64) error {
	return s.write(func() error { return s.bolt.DeleteRange(from*keysPerEntry, to*keysPerEntry+paddingRecords) })
}

// retainingLog lets limit shorten each range that Raft deletes.
type retainingLog struct {
	raft.LogStore
	limit func(from, to uint64) uint64
}

func (l retainingLog) DeleteRange(from, to uint64) error {
	to = l.limit(from, to)
	if to < from {
		return nil
	}
	return l.LogStore.DeleteRange(from, to)
}
