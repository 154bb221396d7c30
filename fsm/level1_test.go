package fsm

import (
	"compress/gzip"
	"encoding/hex"
	"encoding/json"
	"flag"
	"os"
	"strings"
	"testing"

	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"

	"github.com/ruchehq/ruche/internal/store"
)

var level1Logs = flag.String("level1-logs", "testdata/level1-logs.jsonl.gz", "the logs to replay")

// The file holds the entries that the stories, random histories and large tests of commit 7661cba applied, one
// log after another. Beside some is the start of the digest that that commit's state machine then had.
func TestLevel1LogsReplayToTheSameState(t *testing.T) {
	file, err := os.Open(*level1Logs)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	unpacked, err := gzip.NewReader(file)
	if err != nil {
		t.Fatal(err)
	}
	var m *machine
	logs := 0
	for in := json.NewDecoder(unpacked); in.More(); {
		var entry struct {
			Index, Term   uint64
			Batch, Digest string
		}
		if err := in.Decode(&entry); err != nil {
			t.Fatal(err)
		}
		if entry.Index == 1 {
			m, logs = newMachine(nil), logs+1
		}
		data, err := hex.DecodeString(entry.Batch)
		if err != nil {
			t.Fatal(err)
		}
		if _, err := m.ApplyAsFollower(entry.Index, entry.Term, mustDecode(data, &store.Batch{})); err != nil {
			t.Fatal(err)
		}
		if entry.Digest != "" && !strings.HasPrefix(digestOf(t, m), entry.Digest) {
			t.Fatalf("log %d has another state after entry %d", logs, entry.Index)
		}
		if entry.Index%100 == 0 {
			m = restored(t, m)
		}
	}
	if logs < 100 {
		t.Errorf("replayed only %d logs", logs)
	}
}

// A field that is missing from the list would be logged at level 1, where the first release ignores it.
func TestEveryNewFieldWaitsForLevel2(t *testing.T) {
	data, err := os.ReadFile("../api/baseline.binpb")
	if err != nil {
		t.Fatal(err)
	}
	released, err := protodesc.NewFiles(mustDecode(data, &descriptorpb.FileDescriptorSet{}))
	if err != nil {
		t.Fatal(err)
	}
	var check func(protoreflect.MessageDescriptor)
	check = func(message protoreflect.MessageDescriptor) {
		for i := range message.Fields().Len() {
			field := message.Fields().Get(i)
			if level2Fields[field.FullName()] {
				continue
			}
			if _, err := released.FindDescriptorByName(field.FullName()); err != nil {
				t.Errorf("%s is new, and not in level2Fields", field.FullName())
			} else if field.Message() != nil {
				check(field.Message())
			}
		}
	}
	for _, op := range operations {
		if op.level < 2 {
			check(op.request.Descriptor())
		}
	}
}
