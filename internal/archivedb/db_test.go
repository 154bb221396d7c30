package archivedb

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	"pgregory.net/rapid"

	"github.com/ruchehq/ruche/internal/archive"
)

const names, lists = archive.Space(1), archive.FirstList

type opened struct {
	*archive.Archive
	db *DB
}

func open(t rapid.TB, o Options) opened {
	t.Helper()
	db, err := Open(o)
	if err != nil {
		t.Fatal(err)
	}
	return opened{archive.New(db, archive.HashEntry), db}
}

func (a opened) close(t rapid.TB) {
	a.Close()
	if err := a.db.Close(); err != nil {
		t.Fatal(err)
	}
}

// checkpoint writes everything, and moves a checkpoint to a folder.
func (a opened) checkpoint(t rapid.TB, to string) {
	a.Freeze()
	dir, err := a.db.Checkpoint()()
	if err := errors.Join(err, a.db.files.Rename(dir, to)); err != nil {
		t.Fatal(err)
	}
	a.Spill()
}

func (a opened) check() error {
	return a.db.Check(archive.HashEntry)(func(int64, int64) error { return nil })
}

// model is what one space should hold.
type model map[archive.Key][]byte

func (m model) sorted(prefix string) []archive.Key {
	keys := slices.SortedFunc(maps.Keys(m), archive.Key.Compare)
	return slices.DeleteFunc(keys, func(k archive.Key) bool { return !strings.HasPrefix(k.Owner, prefix) })
}

type seeker interface {
	AtOrAfter(archive.Space, string, archive.Key) (archive.Entry, bool)
}

func (m model) checkFrom(t *rapid.T, r seeker, space archive.Space, prefix string, from archive.Key) {
	want := slices.DeleteFunc(m.sorted(prefix), func(k archive.Key) bool { return k.Compare(from) < 0 })
	var got []archive.Key
	for e, found := r.AtOrAfter(space, prefix, from); found; e, found = r.AtOrAfter(space, prefix, e.Next()) {
		if !bytes.Equal(e.Value, m[e.Key]) {
			t.Fatalf("%v has a value of %d bytes, want %d", e.Key, len(e.Value), len(m[e.Key]))
		}
		got = append(got, e.Key)
	}
	if !slices.Equal(got, want) {
		t.Fatalf("from %v the keys are\n%v, want\n%v", from, got, want)
	}
}

func TestAnArchiveActsAsAMapWheneverItIsWritten(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		files, generation := vfs.NewMem(), 0
		a := open(t, Options{Dir: "/first", Files: files})
		models := map[archive.Space]model{names: {}, lists: {}}
		view, viewed := a.View(), model{}
		defer func() {
			view.Close()
			a.close(t)
		}()
		drawSpace := func() (archive.Space, string) {
			return rapid.SampledFrom([]archive.Space{names, lists}).Draw(t, "space"), rapid.SampledFrom([]string{"a", "b", "c"}).Draw(t, "owner")
		}
		keyOf := func(space archive.Space, owner string, n uint64) archive.Key {
			if space == names {
				return archive.Key{Owner: fmt.Sprint(owner, n)}
			}
			return archive.Key{Owner: owner, Rank: n / 2, ID: 1 + n%2}
		}
		change := func(t *rapid.T, value []byte) {
			space, owner := drawSpace()
			from, step := rapid.Uint64Range(0, 300).Draw(t, "from"), rapid.Uint64Range(1, 3).Draw(t, "step")
			for i := range rapid.Uint64Range(1, 150).Draw(t, "count") {
				key := keyOf(space, owner, from+i*step)
				a.Set(space, key, models[space][key], value)
				models[space][key] = value
				if value == nil {
					delete(models[space], key)
				}
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"set": func(t *rapid.T) {
				size := rapid.SampledFrom([]int{0, 1, 200, pageBytes + 1}).Draw(t, "size")
				change(t, bytes.Repeat([]byte{rapid.Byte().Draw(t, "byte")}, size))
			},
			"delete": func(t *rapid.T) { change(t, nil) },
			"freeze": func(*rapid.T) { a.Freeze() },
			"view": func(*rapid.T) {
				view.Close()
				view, viewed = a.View(), maps.Clone(models[lists])
			},
			"write": func(t *rapid.T) {
				generation++
				a.checkpoint(t, fmt.Sprint("/checkpoint", generation))
				if err := a.check(); err != nil {
					t.Fatal(err)
				}
				if rapid.Bool().Draw(t, "reopen") {
					view.Close()
					a.close(t)
					a = open(t, Options{Dir: fmt.Sprint("/dir", generation), Checkpoint: fmt.Sprint("/checkpoint", generation), Files: files})
					view, viewed = a.View(), maps.Clone(models[lists])
				}
			},
			"": func(t *rapid.T) {
				space, owner := drawSpace()
				m, key := models[space], keyOf(space, owner, rapid.Uint64Range(0, 600).Draw(t, "key"))
				if got := a.Get(space, key); !bytes.Equal(got, m[key]) || (got == nil) != (m[key] == nil) {
					t.Fatalf("%v has a value of %d bytes, want %d", key, len(got), len(m[key]))
				}
				m.checkFrom(t, a, space, owner, key)
				m.checkFrom(t, a, space, owner, archive.Key{Owner: owner})
				viewed.checkFrom(t, view, lists, owner, archive.Key{Owner: owner})
				if a.Totals().Count[space] != int64(len(m)) {
					t.Fatalf("it counts %d entries, of %d", a.Totals().Count[space], len(m))
				}
				from := archive.Key{Owner: owner, Rank: key.Rank, ID: math.MaxUint64}
				want := slices.DeleteFunc(models[lists].sorted(owner), func(k archive.Key) bool { return k.Rank > from.Rank })
				if got, found := a.AtOrBefore(lists, from); found != (len(want) > 0) || found && got.Key != want[len(want)-1] {
					t.Fatalf("the last key up to %v is %v, of %v", from, got.Key, want)
				}
			},
		})
	})
}

func filled(t *testing.T, o Options) opened {
	a := open(t, o)
	for i := range uint64(2000) {
		a.Set(lists, archive.Key{Rank: i + 1}, nil, fmt.Appendf(nil, "record %d", i*i))
	}
	return a
}

func TestDamageIsFoundByACheckAndByARead(t *testing.T) {
	dir := t.TempDir()
	checkpoint := filepath.Join(dir, "checkpoint")
	var reported error
	a := filled(t, Options{Dir: filepath.Join(dir, "a"), OnFail: func(err error) { reported = err }})
	a.checkpoint(t, checkpoint)
	// This puts the block in the cache, which the check must not rely on.
	if a.Get(lists, archive.Key{Rank: 1}) == nil {
		t.Fatal("the first record is missing")
	}
	b := open(t, Options{Dir: filepath.Join(dir, "b"), Checkpoint: checkpoint})
	tables, _ := filepath.Glob(filepath.Join(checkpoint, "*.sst"))
	file, err := os.OpenFile(tables[0], os.O_WRONLY, 0)
	if err != nil {
		t.Fatal(err)
	}
	_, err = file.WriteAt([]byte("damage"), 100)
	if err := errors.Join(err, file.Close()); err != nil {
		t.Fatal(err)
	}
	if err := a.check(); err == nil || reported == nil || !strings.Contains(err.Error(), "checksum") {
		t.Errorf("the check gave %v, and reported %v", err, reported)
	}
	a.close(t)
	read := func() (err error) {
		defer archive.Recover(&err)
		b.Get(lists, archive.Key{Rank: 1})
		return nil
	}
	if err := read(); err == nil || !strings.Contains(err.Error(), "checksum") {
		t.Errorf("a read gave %v", err)
	}
	b.close(t)
}

func TestACheckFindsAnEntryThatTheDigestLacks(t *testing.T) {
	a := filled(t, Options{Dir: "/a", Files: vfs.NewMem()})
	defer a.close(t)
	a.Set(lists, archive.Key{Rank: 1}, []byte("not what it held"), []byte("new"))
	a.Freeze()
	if err := a.check(); err == nil || !strings.Contains(err.Error(), "do not match their digest") {
		t.Errorf("got %v", err)
	}
}

func TestAFullDiskFailsACheckpointAndDoesNotHangIt(t *testing.T) {
	full := &errorfs.Toggle{Injector: errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpFileWrite {
			return syscall.ENOSPC
		}
		return nil
	})}
	a := filled(t, Options{Dir: "/a", Files: errorfs.Wrap(vfs.NewMem(), full)})
	full.On()
	a.Freeze()
	if _, err := a.db.Checkpoint()(); !errors.Is(err, syscall.ENOSPC) {
		t.Errorf("got %v", err)
	}
	full.Off()
	a.Close()
	// The failure has been reported, and Pebble may still be writing as the folder is removed.
	_ = a.db.Close()
}
