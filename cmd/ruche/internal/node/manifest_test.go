package node

import (
	"context"
	"errors"
	"testing"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/internal/store"
)

func settingsIn(dir string) Settings {
	return Settings{dir, "n1", Addresses{ClientAddr: "127.0.0.1:1", PeerAddr: "127.0.0.1:2"}}
}

// restart returns the folder as a new process has it, before it opens it.
func restart(t *testing.T, dir string) *applicantFolder {
	f, err := settingsIn(dir).folder()
	if err != nil {
		t.Fatal(err)
	}
	return &applicantFolder{folder: f}
}

func TestAnEmptyNodeKeepsItsIDAndItsPromise(t *testing.T) {
	dir, promise := t.TempDir(), &store.Promise{ClusterId: "c", Proposer: &store.Node{Name: "n0"}}
	first := restart(t, dir)
	if _, err := first.open(); err != nil {
		t.Fatal(err)
	}
	for _, saved := range []*store.Promise{promise, nil} {
		if err := first.SavePromise(saved); err != nil {
			t.Fatal(err)
		}
		next := restart(t, dir)
		if got, err := next.open(); err != nil || !proto.Equal(got, saved) || next.ID != first.ID {
			t.Errorf("node %s with the promise %v came back as %s with %v (%v)", first.ID, saved, next.ID, got, err)
		}
	}
}

func TestARemovedNodesKeyNeverRunsWithoutItsLog(t *testing.T) {
	dir := t.TempDir()
	if _, err := Init(settingsIn(dir)); err != nil {
		t.Fatal(err)
	}
	returning := restart(t, dir)
	if err := returning.prepareNextKey(t.Context()); err != nil {
		t.Fatal(err)
	}
	if removed, err := load(dir); err != nil || removed.ID == returning.ID || !removed.has(logFile) {
		t.Fatalf("the folder did not stay whole until the node was admitted: %v", err)
	}
	// The process crashes after the first step of Join.
	if err := returning.rename(metadataFile, unfinishedFile); err != nil {
		t.Fatal(err)
	}
	next := restart(t, dir)
	if _, err := next.open(); err != nil || next.ID != returning.ID || next.has(logFile) {
		t.Errorf("it came back as %s, and was admitted as %s (%v)", next.ID, returning.ID, err)
	}
}

// cancelOnLog ends a context when something is logged.
type cancelOnLog context.CancelFunc

func (cancel cancelOnLog) Write(line []byte) (int, error) {
	cancel()
	return len(line), nil
}

func TestOnlyANodeFromAManifestWaitsForItsOwnName(t *testing.T) {
	// The name is malformed, so it fails to resolve with no query sent.
	f := &folder{metadata: metadata{ClientAddr: "127.0.0.1:0", PeerAddr: "not..yet:7421"}}
	for secretFile, waits := range map[string]bool{"": false, "secret": true} {
		ctx, cancel := context.WithCancel(t.Context())
		o := ServeOptions{Manifest: Manifest{SecretFile: secretFile}, Logger: hclog.New(&hclog.LoggerOptions{Output: cancelOnLog(cancel)})}
		if _, _, err := f.listenOnBoth(ctx, o); err == nil || errors.Is(err, context.Canceled) != waits {
			t.Errorf("with the secret file %q, it gave %v", secretFile, err)
		}
		cancel()
	}
}
