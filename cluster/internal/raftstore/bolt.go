package raftstore

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/fnv"
	"os"
	"path/filepath"
	"runtime/debug"
	"syscall"
	"time"

	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
)

const (
	logFile = "raft.db"
	// lockTimeout is how long to wait for another process to unlock the log. Bolt's default is for ever.
	lockTimeout = time.Second
)

// CheckFree returns an error if a running node has the folder.
func CheckFree(dir string) error {
	file, err := os.Open(filepath.Join(dir, logFile))
	if err != nil {
		// Open will say what is wrong with it.
		return nil
	}
	defer file.Close()
	// A process that was just killed may take a moment to release its lock.
	for start := time.Now(); time.Since(start) < lockTimeout; time.Sleep(lockTimeout / 20) {
		if !errors.Is(syscall.Flock(int(file.Fd()), syscall.LOCK_SH|syscall.LOCK_NB), syscall.EWOULDBLOCK) {
			return nil
		}
	}
	return lockedError(dir)
}

func openBolt(dir string) (bolt *raftboltdb.BoltStore, err error) {
	path := filepath.Join(dir, logFile)
	err = checkBolt(path)
	if err == nil {
		// By default Bolt rewrites its free list at each commit, and stalls readers whenever it maps more of the file.
		options := &bbolt.Options{Timeout: lockTimeout, NoFreelistSync: true, FreelistType: bbolt.FreelistMapType, InitialMmapSize: 1 << 30}
		bolt, err = raftboltdb.New(raftboltdb.Options{Path: path, BoltOptions: options, MsgpackUseNewTimeFormat: true})
	}
	if errors.Is(err, bolterrors.ErrTimeout) {
		return nil, lockedError(dir)
	}
	return bolt, err
}

// checkBolt visits every page of an existing file. Opening it for writing does
// too, but on a goroutine of Bolt's own, where damage would crash the process.
func checkBolt(path string) (err error) {
	info, err := os.Stat(path)
	if err != nil || info.Size() == 0 {
		return nil
	}
	defer recoverDamage(&err)()
	db, err := bbolt.Open(path, 0, &bbolt.Options{ReadOnly: true, Timeout: lockTimeout})
	if err != nil {
		return err
	}
	defer db.Close()
	if err := checkMetaPages(path, db.Info().PageSize); err != nil {
		return err
	}
	return db.View(func(tx *bbolt.Tx) error {
		// The size may have changed before this process had the lock.
		if info, err := os.Stat(path); err != nil || info.Size() < tx.Size() {
			return errors.Join(fmt.Errorf("%s has been cut short", logFile), err)
		}
		return tx.ForEach(func(_ []byte, bucket *bbolt.Bucket) error {
			var last []byte
			return bucket.ForEach(func(key, _ []byte) error {
				if bytes.Compare(last, key) >= 0 {
					return fmt.Errorf("the keys in %s are out of order", logFile)
				}
				last = key
				return nil
			})
		})
	})
}

// checkMetaPages requires both of Bolt's meta pages to be intact. Bolt falls back to the older one,
// which loses the last write, though that may have been acknowledged.
func checkMetaPages(path string, pageBytes int) error {
	const headerBytes, metaBytes = 16, 56
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	for page := range 2 {
		meta, sum := make([]byte, metaBytes+8), fnv.New64a()
		if _, err := file.ReadAt(meta, int64(page*pageBytes+headerBytes)); err != nil {
			return fmt.Errorf("%s has been cut short: %w", logFile, err)
		}
		sum.Write(meta[:metaBytes])
		if sum.Sum64() != binary.NativeEndian.Uint64(meta[metaBytes:]) {
			return fmt.Errorf("page %d of %s fails its checksum", page, logFile)
		}
	}
	return nil
}

// recoverDamage turns the panics and faults that Bolt meets in a damaged file into an error.
func recoverDamage(err *error) func() {
	before := debug.SetPanicOnFault(true)
	return func() {
		debug.SetPanicOnFault(before)
		if cause := recover(); cause != nil {
			*err = fmt.Errorf("%s cannot be read: %v", logFile, cause)
		}
	}
}
