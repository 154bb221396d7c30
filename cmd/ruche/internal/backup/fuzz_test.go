package backup

import (
	"bytes"
	"crypto/sha256"
	"io"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/ruchehq/ruche/cluster"
	"github.com/ruchehq/ruche/fsm"
	"github.com/ruchehq/ruche/internal/store"
)

// FuzzBackup requires that Copy and Load agree on damage, and that whatever loads can found a cluster.
func FuzzBackup(f *testing.F) {
	whole, err := os.ReadFile("../../testdata/format1/backup")
	if err != nil {
		f.Fatal(err)
	}
	state, _, err := Load(bytes.NewReader(whole), f.TempDir())
	if err != nil {
		f.Fatal(err)
	}
	defer state.Close()
	for _, data := range [][]byte{whole, whole[:len(whole)-1], append(slices.Clone(whole), 0), nil} {
		f.Add(data, false)
	}
	body := whole[:len(whole)-sha256.Size]
	f.Add(body, true)
	for at := 0; at < len(body); at += 61 {
		flipped := slices.Clone(whole)
		flipped[at] ^= 1
		f.Add(flipped, false)
		f.Add(flipped[:len(body)], true)
	}
	f.Fuzz(func(t *testing.T, data []byte, seal bool) {
		if seal {
			sum := sha256.Sum256(data)
			data = slices.Concat(data, sum[:])
		}
		var passed bytes.Buffer
		copied, copyErr := Copy(&passed, func(w io.Writer) error {
			_, err := w.Write(data)
			return err
		})
		if copyErr == nil && (!isSealed(data) || !bytes.Equal(passed.Bytes(), data) || copied.Bytes != uint64(len(data))) {
			t.Fatalf("Copy passed on %d bytes of %d as %v; sealed: %v", passed.Len(), len(data), copied, isSealed(data))
		}
		state, loaded, err := Load(bytes.NewReader(data), t.TempDir())
		if err != nil {
			// Only Load looks inside the records, so it alone may refuse a sealed file.
			return
		}
		defer state.Close()
		if copyErr != nil || copied != loaded {
			t.Fatalf("Load gave %v, and Copy %v (%v)", loaded, copied, copyErr)
		}
		checkRefound(t, state)
	})
}

func isSealed(data []byte) bool {
	sum := sha256.Sum256(data[:max(0, len(data)-sha256.Size)])
	return bytes.HasSuffix(data, sum[:])
}

// checkRefound takes the steps of admin restore, and of the new node's first start.
func checkRefound(t *testing.T, state *cluster.State) {
	node := &store.Node{Id: "heir", Name: "n1", Level: store.Level}
	state.ResetForNewCluster(fsm.Genesis("second", "ca", []byte("operator"), node).Genesis, time.Unix(1<<31, 0), true)
	var file bytes.Buffer
	if err := state.Save(&file); err != nil {
		t.Fatal(err)
	}
	started, summary, err := Load(&file, t.TempDir())
	if err != nil || summary.ClusterID != "second" || len(started.Nodes()) != 1 {
		t.Fatalf("the new node would start as %v (%v)", summary, err)
	}
	defer started.Close()
	term := summary.Epoch + 1
	applied, err := started.Apply(fsm.GenesisIndex+1, term, &store.Batch{Format: store.Format, Epoch: term, Begin: node.Id})
	if err != nil || applied.Rejected && term != 0 {
		t.Fatalf("the new node cannot begin epoch %d (%v)", term, err)
	}
}
