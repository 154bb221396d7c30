package raftstore

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"go.etcd.io/bbolt"
)

// ReadSnapshot passes load the newest snapshot in a stopped node's folder, if it has one, and returns its position.
// It does not use Raft's snapshot store, which writes to the folder as it opens.
func ReadSnapshot(dir string, load func(state io.Reader, checkpoint string) error) (newest Position, err error) {
	if err := CheckFree(dir); err != nil {
		return newest, err
	}
	folder := filepath.Join(dir, snapshotsFolder)
	if _, err := os.Stat(filepath.Join(dir, logFile)); err != nil && !isFolder(folder) {
		return newest, fmt.Errorf("it is no node's folder: %w", err)
	}
	entries, err := os.ReadDir(folder)
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return newest, err
	}
	name := ""
	for _, entry := range entries {
		// Of two at one index, the later name is the newer. A crash may have left the other half removed.
		if end, isSnapshot := endOf(entry.Name()); isSnapshot && end.Index >= newest.Index {
			name, newest = entry.Name(), end
		}
	}
	if name == "" {
		return newest, nil
	}
	file, err := os.Open(filepath.Join(folder, name, stateFile))
	if err != nil {
		return newest, err
	}
	defer file.Close()
	return newest, load(file, checkpointIn(filepath.Join(folder, name)))
}

func isFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// ReadLog passes apply every command entry after a snapshot in a stopped node's folder, and changes nothing there.
// In a damaged log it goes as far as it can, and then returns an error.
func ReadLog(dir string, snapshot Position, apply func(*raft.Log) error) error {
	path := filepath.Join(dir, logFile)
	return errors.Join(checkBolt(path), replayFile(path, snapshot, apply))
}

func replayFile(path string, snapshot Position, apply func(*raft.Log) error) (err error) {
	defer recoverDamage(&err)()
	bolt, err := raftboltdb.New(raftboltdb.Options{Path: path, BoltOptions: &bbolt.Options{ReadOnly: true, Timeout: lockTimeout}})
	if err != nil {
		return fmt.Errorf("%s cannot be opened: %w", logFile, err)
	}
	s := &Store{bolt: bolt}
	defer s.Close()
	last, err := s.LastIndex()
	if err != nil {
		return err
	}
	return cmp.Or(s.Replay(snapshot, last, apply), s.checkLastEntry())
}
