package fsm

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"unsafe"

	"github.com/cockroachdb/pebble/v2/vfs"
	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/fsm/internal/table"
	"github.com/ruchehq/ruche/internal/archivedb"
)

// renewTwin checks the old twin, and then restores a new one from a backup of the machine.
func (w *world) renewTwin() {
	w.t.Helper()
	if w.twin != nil {
		w.checkTwin()
	}
	if w.disk == nil {
		w.twin = restored(w.t, w.m)
	} else {
		w.twin = w.disk.load(w.t, saved(w.t, w.m.Snapshot()), "")
	}
	w.checkTwin()
}

func (w *world) checkTwin() {
	w.t.Helper()
	if digestOf(w.t, w.m) != digestOf(w.t, w.twin) {
		w.t.Fatalf("the twin's digest differs after entry %d", w.index)
	}
	// This covers the archived parts of the indexes and counters.
	if kept, rebuilt := *w.m.archive.Totals(), *w.twin.archive.Totals(); kept.Sum != rebuilt.Sum || kept.Count != rebuilt.Count {
		w.t.Fatalf("the archive holds\n%v\nand the twin's\n%v", kept, rebuilt)
	}
	kept, rebuilt := derived(w.m), derived(w.twin)
	for name := range kept {
		if !slices.Equal(kept[name], rebuilt[name]) {
			w.t.Fatalf("%s is\n%q\nand a restore rebuilt it as\n%q", name, kept[name], rebuilt[name])
		}
	}
}

// twinDisk is a real database, on a file system in memory.
type twinDisk struct {
	files  vfs.FS
	opened int
	db     *archivedb.DB
	owner  *machine
}

// putTwinOnDisk makes the twins from now on keep their archives in a database.
func (w *world) putTwinOnDisk() {
	w.disk = &twinDisk{files: vfs.NewMem()}
	w.t.Cleanup(func() { w.disk.close(w.t) })
}

// load replaces the disk's database and its machine.
func (d *twinDisk) load(t tester, snapshot []byte, checkpoint string) *machine {
	t.Helper()
	d.opened++
	db, err := archivedb.Open(archivedb.Options{Dir: strconv.Itoa(d.opened), Checkpoint: checkpoint, Files: d.files})
	if err != nil {
		t.Fatalf("open: %v", err)
	}
	d.close(t)
	m, err := RestoreTrusted(bytes.NewReader(snapshot), db)
	if err != nil {
		t.Fatalf("restore: %v", err)
	}
	d.db, d.owner = db, m.(*machine)
	return d.owner
}

func (d *twinDisk) close(t tester) {
	if d.db == nil {
		return
	}
	d.owner.Close()
	if err := d.db.Close(); err != nil {
		t.Fatalf("close: %v", err)
	}
	d.db = nil
}

// flushTwin moves all of the twin's archive to the disk. It waits, so that a history can be repeated.
func (w *world) flushTwin() (checkpoint string) {
	w.twin.FreezeArchive()
	checkpoint, err := w.disk.db.Checkpoint()()
	if err != nil {
		w.t.Fatalf("checkpoint: %v", err)
	}
	return checkpoint
}

// restartTwin loads the twin from its own snapshot, as a node does. At level 2 and above, no hook sees the archived records.
func (w *world) restartTwin() {
	w.t.Helper()
	var file bytes.Buffer
	snapshot, checkpoint := w.twin.Snapshot(), ""
	save := snapshot.Save
	if snapshot.CanLeaveOutArchive() {
		save, checkpoint = snapshot.SaveLive, w.flushTwin()
	}
	err := errors.Join(save(&file), w.disk.db.Check(HashArchived)(func(int64, int64) error { return nil }))
	snapshot.Close()
	if err != nil {
		w.t.Fatalf("save: %v", err)
	}
	w.twin = w.disk.load(w.t, file.Bytes(), checkpoint)
	w.checkTwin()
}

func allCounters(cs *counters) map[name]counter {
	all := map[name]counter{}
	for next := cs.nameAtOrAfter("", ""); next != ""; next = cs.nameAtOrAfter("", next+separator) {
		swarm, local, _ := strings.Cut(next, separator)
		all[name{swarm, local}] = cs.get(name{swarm, local})
	}
	return all
}

// derived lists what no snapshot holds. It finds the indexes by reflection, so
// that a new one is checked without being named here.
func derived(m *machine) map[string][]string {
	all := map[string][]string{"usage": nil, "events": nil}
	for swarm, used := range m.usage {
		if used != (usage{}) {
			all["usage"] = append(all["usage"], fmt.Sprint(swarm, used))
		}
	}
	for swarm, r := range m.eventLogs {
		size := reflect.ValueOf(r).Elem().FieldByName("bytes")
		all["events"] = append(all["events"], fmt.Sprint(swarm, size, r.Compacted, slices.Collect(r.After(0))))
	}
	for field, value := range reflect.ValueOf(&m.indexes).Elem().Fields() {
		all[field.Name] = contents(readable(value))
	}
	m.updateSchedule()
	all["retention"] = m.retention.order.Keys()
	for _, lines := range all {
		slices.Sort(lines)
	}
	return all
}

func contents(pointer reflect.Value) (lines []string) {
	switch index := pointer.Interface().(type) {
	case **table.StringSet:
		return setLines(*index)
	case *counters:
		return append(contents(reflect.ValueOf(new(allCounters(index)))), setLines(index.liveNames)...)
	case **table.Lookup[name], **table.Lookup[receiptName]:
		return contents(readable(pointer.Elem().Elem().FieldByName("live")))
	case *byState:
		for state := range index {
			for _, line := range contents(reflect.ValueOf(&index[state])) {
				lines = append(lines, fmt.Sprint(state, line))
			}
		}
		return lines
	case *resourceIndex:
		return setLines(index.keys)
	case **table.Index[name]:
		return indexLines(*index)
	case **table.Index[string]:
		return indexLines(*index)
	case **table.Index[uint64]:
		return indexLines(*index)
	case **table.Index[noOwner]:
		return indexLines(*index)
	case **table.Index[laneName]:
		return indexLines(*index)
	case **table.Index[limitName]:
		return indexLines(*index)
	case *int64:
		return []string{fmt.Sprint(*index)}
	}
	for key, value := range pointer.Elem().Seq2() {
		switch value := value.Interface().(type) {
		case proto.Message:
			lines = append(lines, fmt.Sprint(key)+string(encode(value)))
		case *swarmLimits:
			lines = append(lines, fmt.Sprint(key)+string(encode(value.own)))
		default:
			lines = append(lines, fmt.Sprint(key, value))
		}
	}
	return lines
}

// indexLines finds the owners by reflection, since an index cannot list them.
func indexLines[O comparable](index *table.Index[O]) (lines []string) {
	if index == nil {
		return nil
	}
	for _, key := range readable(reflect.ValueOf(index).Elem().FieldByName("lists")).Elem().MapKeys() {
		owner := key.Interface().(O)
		line := fmt.Append(nil, owner)
		index.Ascend(owner, 0, func(item table.Item) bool {
			line = strconv.AppendUint(append(line, ' '), item.Rank, 10)
			line = strconv.AppendUint(append(line, '/'), item.ID, 10)
			return true
		})
		lines = append(lines, string(line))
	}
	return lines
}

// readable returns a pointer to an unexported field, through which reflection may read it.
func readable(field reflect.Value) reflect.Value {
	return reflect.NewAt(field.Type(), unsafe.Pointer(field.UnsafeAddr()))
}

func setLines(set *table.StringSet) []string {
	return slices.Collect(func(yield func(string) bool) { set.Ascend("", yield) })
}
