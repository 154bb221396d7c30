package archivedb

import (
	"crypto/rand"
	"path/filepath"
	"testing"
	"time"

	"github.com/ruchehq/ruche/internal/archive"
)

func TestDeletedValuesLeaveTheDiskWithNoFurtherWrites(t *testing.T) {
	const count, kept, valueBytes = 90, 10, 1 << 20
	dir := t.TempDir()
	a := open(t, Options{Dir: filepath.Join(dir, "open")})
	defer a.close(t)
	value := make([]byte, valueBytes)
	// It never fails.
	_, _ = rand.Read(value)
	keyOf := func(i int) archive.Key { return archive.Key{Owner: "a", Rank: uint64(1 + i)} }
	for i := range count {
		a.Set(lists, keyOf(i), nil, value)
		a.Spill()
	}
	a.checkpoint(t, filepath.Join(dir, "full"))
	for i := range count - kept {
		a.Set(lists, keyOf(i), value, nil)
	}
	a.checkpoint(t, filepath.Join(dir, "purged"))
	for a.db.reclaiming.Load() {
		time.Sleep(10 * time.Millisecond)
	}
	a.checkpoint(t, filepath.Join(dir, "later"))

	later, err := OpenReadOnly(filepath.Join(dir, "later"))
	if err != nil {
		t.Fatal(err)
	}
	defer later.Close()
	if size := later.db.Metrics().Total().TablesSize; size > 2*kept*valueBytes {
		t.Errorf("the tables still take %d MiB", size>>20)
	}
	if got := a.Get(lists, keyOf(count-1)); len(got) != valueBytes {
		t.Errorf("a value that was kept has %d bytes", len(got))
	}
}
