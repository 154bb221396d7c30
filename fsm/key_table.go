package fsm

import (
	"encoding/binary"
	"strings"

	"github.com/tidwall/btree"
	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/internal/store"
)

// keyTable is the table of keys. They are written anywhere, so each write would copy a pack. Instead each entry
// is one string, which begins with its place in the table: the garbage collector has one object to mark, not six.
type keyTable struct {
	flat     *btree.Map[string, string]
	follower func(old, next *store.Entry)
	undo     *undoLog
	meter    *meter
	// replaced holds places, and what was there: "" for nothing.
	replaced [][2]string
}

// After its place, an entry has its revision, its time, the lengths of its swarm and its author, its author, and its value.
const flatNumbersBytes = 8 + 8 + 4 + 4

func flatten(e *store.Entry) (place, flat string) {
	var space [flatNumbersBytes]byte
	numbers := binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(space[:0], e.Revision), uint64(e.UpdatedMs))
	numbers = binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(numbers, uint32(len(e.Swarm))), uint32(len(e.Author)))
	flat = strings.Join([]string{e.Swarm, separator, e.Key, string(numbers), e.Author, e.Value}, "")
	return flat[:len(e.Swarm)+len(separator)+len(e.Key)], flat
}

// inflate copies no text.
func inflate(place, flat string) *store.Entry {
	if flat == "" {
		return nil
	}
	numbers, texts := []byte(flat[len(place):][:flatNumbersBytes]), flat[len(place)+flatNumbersBytes:]
	swarm, author := int(binary.BigEndian.Uint32(numbers[16:])), binary.BigEndian.Uint32(numbers[20:])
	return &store.Entry{
		Swarm: place[:swarm], Key: place[swarm+len(separator):], Author: texts[:author], Value: texts[author:],
		Revision: binary.BigEndian.Uint64(numbers), UpdatedMs: int64(binary.BigEndian.Uint64(numbers[8:])),
	}
}

func (t *keyTable) get(place string) *store.Entry {
	t.meter.charge(readCost)
	flat, _ := t.flat.Get(place)
	return inflate(place, flat)
}

func (t *keyTable) put(e *store.Entry) {
	t.change(flatten(e))
}

func (t *keyTable) remove(e *store.Entry) {
	t.change(join(e.Swarm, e.Key), "")
}

func (t *keyTable) ascend(from string, visit func(*store.Entry) bool) {
	t.flat.Ascend(from, func(place, flat string) bool {
		t.meter.charge(readCost)
		return visit(inflate(place, flat))
	})
}

func (t *keyTable) follow(follower func(old, next *store.Entry)) {
	t.follower = follower
}

func (t *keyTable) change(place, flat string) {
	t.meter.charge(writeCost + len(flat)/bytesPerUnit)
	t.replaced = append(t.replaced, [2]string{place, t.swap(place, flat)})
	t.undo.steps = append(t.undo.steps, t)
}

func (t *keyTable) settle(undo bool) {
	last := len(t.replaced) - 1
	if undo {
		t.swap(t.replaced[last][0], t.replaced[last][1])
	}
	t.replaced[last] = [2]string{}
	t.replaced = t.replaced[:last]
}

func (t *keyTable) swap(place, flat string) (old string) {
	if flat == "" {
		old, _ = t.flat.Delete(place)
	} else {
		// The tree's own key must keep no other entry alive.
		old, _ = t.flat.Set(flat[:len(place)], flat)
	}
	t.follower(inflate(place, old), inflate(place, flat))
	return old
}

func (t *keyTable) section() section {
	return section{
		view: func() view {
			frozen := t.flat.Copy()
			return view{records: func(yield func([]byte) bool) {
				var space []byte
				frozen.Scan(func(place, flat string) bool {
					space = appendRecord(space[:0], inflate(place, flat))
					return yield(space)
				})
			}}
		},
		load: func(data []byte) error {
			e := &store.Entry{}
			err := proto.Unmarshal(data, e)
			if err == nil {
				t.swap(flatten(e))
			}
			return err
		},
	}
}
