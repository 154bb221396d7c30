package raftstore

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"maps"
	"path/filepath"
	"testing"

	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
)

// FuzzStableStore requires that a record which loads has its checksum, can be read, and loses nothing when added to.
func FuzzStableStore(f *testing.F) {
	bolt, err := raftboltdb.New(raftboltdb.Options{Path: filepath.Join(f.TempDir(), logFile), NoSync: true})
	if err != nil {
		f.Fatal(err)
	}
	f.Cleanup(func() { _ = bolt.Close() })
	for _, text := range []string{
		`{"CurrentTerm":"AAAAAAAAAAc=","LastVoteTerm":"AAAAAAAAAAc=","covered":"AAAAAAAAAAI=","owner":"aWQ="}`,
		`{"owner":"aWQ=","removed":"AQ=="}`, `{"owner":1}`, "{}", "",
		// These loaded, and then made a write or a read panic.
		"null", `{"CurrentTerm":"Bw=="}`,
	} {
		f.Add([]byte(text), uint32(0))
		f.Add([]byte(text), uint32(1))
	}
	f.Fuzz(func(t *testing.T, text []byte, damage uint32) {
		record := append(binary.BigEndian.AppendUint32(nil, crc32.Checksum(text, castagnoli)^damage), text...)
		if err := bolt.Set(recordKey, record); err != nil {
			t.Fatal(err)
		}
		s := &Store{bolt: bolt, fail: func(err error) { t.Error(err) }}
		first, second := &StableStore{store: s}, &StableStore{store: s}
		if first.load() != nil {
			return
		}
		if damage != 0 {
			t.Fatal("a wrong checksum went unnoticed")
		}
		for _, key := range []string{"CurrentTerm", "LastVoteTerm", keyCovered} {
			if value, err := first.GetUint64([]byte(key)); err == nil && !bytes.Equal(encodeUint64(value), first.get(key)) {
				t.Fatalf("%s is %x, and was read as %d", key, first.get(key), value)
			}
		}
		want := map[string][]byte{}
		maps.Copy(want, first.values)
		want[keyOwner] = []byte("id")
		err := errors.Join(first.set(keyOwner, want[keyOwner]), second.load())
		if err != nil || !maps.EqualFunc(second.values, want, bytes.Equal) {
			t.Fatalf("%q came back as %q (%v)", want, second.values, err)
		}
	})
}
