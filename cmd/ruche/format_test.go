package main

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"flag"
	"os"
	"path/filepath"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/cluster"
	"github.com/ruchehq/ruche/fsm"
	"github.com/ruchehq/ruche/internal/store"
)

var rewriteFormat2 = flag.Bool("rewrite-format2", false, "write the digests of the files of format 2")

// The fsm package reads files of its own for verdicts and cleanups. Only a node's snapshot has the archive's sum.
const kindDelivery, kindConflict, kindVerdict, kindArchiveSum, kindCleanup = 10, 13, 19, 25, 29

// statesIn reads a format's backup, and replays its folder's log. The script of the same name runs a node on those files.
func statesIn(t *testing.T, format string) map[string]*fsm.Snapshot {
	file, err := os.Open(filepath.Join("testdata", format, "backup"))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	restored, err := fsm.Restore(file, nil)
	if err != nil {
		t.Fatal(err)
	}
	replayed, err := cluster.ReadFolder(filepath.Join("testdata", format, "folder"))
	if err != nil {
		t.Fatal(err)
	}
	snapshot := replayed.Snapshot()
	t.Cleanup(func() {
		snapshot.Close()
		if err := replayed.Close(); err != nil {
			t.Error(err)
		}
	})
	return map[string]*fsm.Snapshot{"backup": restored.Snapshot(), "folder": snapshot}
}

// If a digest changes, this build reads stored state, or replays a stored log, differently from the one that wrote it.
func TestFormat1GivesTheSameState(t *testing.T) {
	want := map[string]string{
		"backup": "afe0ce88f9bec8cdaec2c4e4445a18314c6365b49805fc1c5ecf505765c33b34",
		"folder": "c0b5d8b379f29dd68f6a67e6049c3871b35e35b9b35c37ce038177c58ca1e21c",
	}
	checkDigests(t, "format1", want)
}

func TestFormat2GivesTheSameState(t *testing.T) {
	const path = "testdata/format2/digests.json"
	want := map[string]string{}
	if *rewriteFormat2 {
		for name, state := range statesIn(t, "format2") {
			// checkDigests reports an error.
			want[name], _ = state.Digest()
		}
		data, err := json.Marshal(want)
		if err := errors.Join(err, os.WriteFile(path, append(data, '\n'), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	data, err := os.ReadFile(path)
	if err := errors.Join(err, json.Unmarshal(data, &want)); err != nil {
		t.Fatal(err)
	}
	checkDigests(t, "format2", want)
}

func checkDigests(t *testing.T, format string, want map[string]string) {
	for name, state := range statesIn(t, format) {
		if got, err := state.Digest(); err != nil || got != want[name] {
			t.Errorf("the digest of the %s is %s (%v), want %s", name, got, err, want[name])
		}
	}
}

func TestFormat1HoldsEveryKindOfState(t *testing.T) {
	checkKinds(t, "format1", 24)
}

func TestFormat2HoldsEveryKindOfState(t *testing.T) {
	checkKinds(t, "format2", 41)
}

func checkKinds(t *testing.T, format string, kinds byte) {
	for name, state := range statesIn(t, format) {
		records := recordsOf(t, state)
		for kind := byte(1); kind <= kinds; kind++ {
			if len(records[kind]) == 0 && kind != kindVerdict && kind != kindArchiveSum && kind != kindCleanup {
				t.Errorf("the %s has no record of kind %d", name, kind)
			}
		}
		seen := map[any]bool{}
		for _, d := range decoded[store.Delivery](t, records[kindDelivery]) {
			seen[d.State] = true
		}
		for _, c := range decoded[store.Conflict](t, records[kindConflict]) {
			seen[c.Kind] = true
		}
		const deliveryStates, conflictKinds = 12, 5
		if len(seen) != deliveryStates+conflictKinds {
			t.Errorf("the %s has only %v", name, seen)
		}
	}
}

// recordsOf splits a snapshot by kind.
func recordsOf(t *testing.T, state *fsm.Snapshot) map[byte][][]byte {
	var saved bytes.Buffer
	if err := state.Save(&saved); err != nil {
		t.Fatal(err)
	}
	const magicAndFormat = 12
	saved.Next(magicAndFormat)
	records := map[byte][][]byte{}
	for kind := saved.Next(1)[0]; kind != 0; kind = saved.Next(1)[0] {
		records[kind] = append(records[kind], saved.Next(int(binary.BigEndian.Uint32(saved.Next(4)))))
	}
	return records
}

func decoded[R any, M interface {
	*R
	proto.Message
}](t *testing.T, records [][]byte) (all []M) {
	for _, data := range records {
		all = append(all, new(R))
		if err := proto.Unmarshal(data, all[len(all)-1]); err != nil {
			t.Fatal(err)
		}
	}
	return all
}
