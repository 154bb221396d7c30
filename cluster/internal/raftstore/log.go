package cluster

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
)

const (
	// A write that spans stallTicks checks has stalled. Counting checks, not
	// time, keeps a process that was only paused from seeming so.
	stallTick  = 250 * time.Millisecond
	stallTicks = 40
	// Appends wait for each transaction that compacts the log, so it deletes as many
	// entries as fit in about compactTime, from leastStep to compactStep.
	leastStep, compactStep = 16, 1024
	compactTime            = 10 * time.Millisecond
	// An entry's key in Bolt is its index times keysPerEntry. Spacers follow one of over spacedBytes.
	keysPerEntry = 8
	spacers      = 4
	spacedBytes  = 2 << 10
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// storage is Bolt with what Raft needs from it and does not get: checksums, and
// a node that stops when its disk fails. Errors that Raft looks for pass through unchanged.
type storage struct {
	bolt    *raftboltdb.BoltStore
	facts   facts
	durable durable
	// cached is the log as Raft sees it.
	cached    raft.LogStore
	snapshots *shelf
	dir       string
	fail      func(error)
	// appended, if set, is told how long each append took.
	appended func(time.Duration)

	// own is the data of the entry that this node is proposing. behind is set while that is being written.
	own    atomic.Pointer[byte]
	behind atomic.Pointer[pendingWrite]

	// writing guards broken, which is the first write that failed.
	writing sync.Mutex
	broken  error
	// writes is odd while one is under way.
	writes atomic.Uint64
}

// Damaged says what to do about a data folder that cannot be trusted.
func Damaged(dir string, cause error) error {
	return fmt.Errorf("the data folder %s is damaged: %w; if most nodes are running, they hold the data, so move the folder "+
		"aside and replace this node with: ruche admin remove, ruche admin invite, then ruche admin join; "+
		"if not, keep the folder, and see: ruche admin restore --help", dir, cause)
}

func (s *storage) damaged(cause error) error {
	return Damaged(s.dir, cause)
}

// write stops the node on a failure: a leader that cannot write would go on winning elections.
func (s *storage) write(transaction func() error) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	return s.writeLocked(transaction)
}

func (s *storage) writeLocked(transaction func() error) error {
	// A later write that succeeded would leave a hole.
	if s.broken != nil {
		return s.broken
	}
	s.writes.Add(1)
	defer s.writes.Add(1)
	err := transaction()
	if s.broken = err; err != nil {
		s.fail(fmt.Errorf("cannot write the log in %s: %w; free or repair the disk, and start the node again", s.dir, err))
	}
	return err
}

func (s *storage) FirstIndex() (uint64, error) {
	key, err := s.bolt.FirstIndex()
	return key / keysPerEntry, err
}

func (s *storage) LastIndex() (uint64, error) {
	err := s.awaitWritten(math.MaxUint64)
	key, failure := s.bolt.LastIndex()
	return key / keysPerEntry, cmp.Or(err, failure)
}

func (s *storage) Close() error {
	// A failure has already stopped the node.
	_ = s.awaitWritten(math.MaxUint64)
	return s.bolt.Close()
}

func checksum(entry *raft.Log) []byte {
	head := binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(make([]byte, 0, 17), entry.Index), entry.Term)
	sum := crc32.Checksum(append(head, byte(entry.Type)), castagnoli)
	return binary.BigEndian.AppendUint32(nil, crc32.Update(sum, castagnoli, entry.Data))
}

func (s *storage) StoreLog(entry *raft.Log) error {
	return s.StoreLogs([]*raft.Log{entry})
}

func (s *storage) StoreLogs(entries []*raft.Log) error {
	s.writing.Lock()
	if s.broken == nil && s.isOwn(entries) {
		s.appendBehind(entries[0])
		return nil
	}
	defer s.writing.Unlock()
	return s.appendLocked(entries)
}

func (s *storage) appendLocked(entries []*raft.Log) error {
	var records []*raft.Log
	for _, entry := range entries {
		records = appendRecords(records, entry)
	}
	start := time.Now()
	err := s.writeLocked(func() error { return s.bolt.StoreLogs(records) })
	if err == nil {
		s.durable.appended(positionOf(entries[len(entries)-1]))
	}
	if s.appended != nil {
		s.appended(time.Since(start))
	}
	return err
}

// appendRecords keeps the checksum in Extensions, which nothing else uses.
//
// Bolt rewrites the whole last leaf at each append, and never splits a leaf of four
// keys, however large. Empty records push a large entry out of it, to be written once.
func appendRecords(records []*raft.Log, entry *raft.Log) []*raft.Log {
	record := *entry
	record.Index, record.Extensions = entry.Index*keysPerEntry, checksum(entry)
	records = append(records, &record)
	for i := uint64(1); i <= spacers && len(entry.Data) > spacedBytes; i++ {
		records = append(records, &raft.Log{Index: record.Index + i, Type: raft.LogNoop})
	}
	return records
}

// GetLog does not return on damage. Raft would panic, or send the entry on.
func (s *storage) GetLog(index uint64, entry *raft.Log) error {
	err := s.read(index, entry)
	if err != nil && !errors.Is(err, raft.ErrLogNotFound) {
		s.fail(s.damaged(err))
		runtime.Goexit()
	}
	return err
}

func (s *storage) read(index uint64, entry *raft.Log) (err error) {
	defer recoverDamage(&err)()
	// If the write failed, the entry is not found.
	_ = s.awaitWritten(index)
	if err := s.bolt.GetLog(index*keysPerEntry, entry); err != nil {
		return err
	}
	key := entry.Index
	if entry.Index = index; key != index*keysPerEntry || !bytes.Equal(entry.Extensions, checksum(entry)) {
		return fmt.Errorf("log entry %d fails its checksum", index)
	}
	entry.Extensions = nil
	return nil
}

// DeleteRange compacts the front of the log in steps. Any other range goes at
// once, since a crash between steps would leave a hole.
func (s *storage) DeleteRange(from, to uint64) error {
	if err := s.keepFurthest(to); err != nil {
		return err
	}
	for step, fastest := uint64(leastStep), time.Hour; ; {
		first, err := s.FirstIndex()
		if err != nil {
			return err
		}
		if first == 0 || first < from || first+step > to {
			return s.drop(from, to)
		}
		start := time.Now()
		if err := s.drop(first, first+step-1); err != nil {
			return err
		}
		// A slow disk takes long over any transaction, and smaller ones would not help.
		took := time.Since(start)
		if fastest = min(fastest, took); took-fastest < compactTime/2 {
			step = min(2*step, compactStep)
		} else if took-fastest > compactTime {
			step = max(step/2, leastStep)
		}
	}
}

func (s *storage) drop(from, to uint64) error {
	return s.write(func() error { return s.bolt.DeleteRange(from*keysPerEntry, to*keysPerEntry+spacers) })
}

// watch stops the node if a write stalls. Its heartbeats would otherwise keep it leader.
func (s *storage) watch(ctx context.Context) {
	ticker := time.NewTicker(stallTick)
	defer ticker.Stop()
	for last, ticks := uint64(0), 0; ticks < stallTicks; {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		if now := s.writes.Load(); now == last && now%2 == 1 {
			ticks++
		} else {
			last, ticks = now, 0
		}
	}
	s.fail(fmt.Errorf("a write to the log in %s has hung for %v; repair the disk, and start the node again",
		s.dir, stallTick*stallTicks))
}
