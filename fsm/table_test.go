package fsm

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"pgregory.net/rapid"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/store"
)

func TestAPackedTableActsAsAMap(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		undo := &undoLog{}
		messages := newTable(undo, new(unlimited), (*store.Message).GetId)
		model, kept, frozenModel := map[uint64]string{}, map[uint64]string{}, map[uint64]string{}
		frozen, id := messages.frozen(), rapid.Uint64Range(0, 80)
		keep := func() {
			undo.clear()
			kept = maps.Clone(model)
		}
		check := func(r rows[uint64, store.Message], from uint64, model map[uint64]string) {
			want := slices.DeleteFunc(slices.Sorted(maps.Keys(model)), func(id uint64) bool { return id < from })
			var got []uint64
			r.walk(from, func(found row[uint64, store.Message]) bool {
				if message := found.decoded(); message.Id == found.key && message.Body == model[found.key] {
					got = append(got, found.key)
				}
				return true
			})
			if !slices.Equal(got, want) {
				t.Fatalf("from %d the rows are %v, want %v", from, got, want)
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"put": func(t *rapid.T) {
				size := rapid.SampledFrom([]int{0, 300, maxPackedBytes - 6, maxPackedBytes, 70_000}).Draw(t, "size")
				for from, i := id.Draw(t, "id"), rapid.Uint64Range(1, 30).Draw(t, "count"); i > 0; i-- {
					model[from+i] = strings.Repeat(string(rune('a'+i)), size)
					messages.put(&store.Message{Id: from + i, Body: model[from+i]})
				}
			},
			"remove": func(t *rapid.T) {
				for from, i := id.Draw(t, "id"), rapid.Uint64Range(1, 20).Draw(t, "count"); i > 0; i-- {
					delete(model, from+i)
					messages.remove(&store.Message{Id: from + i})
				}
			},
			"remove the first": func(*rapid.T) {
				if first := messages.first(); first != nil {
					delete(model, slices.Min(slices.Collect(maps.Keys(model))))
					messages.removeFirst(first)
				}
			},
			"roll back": func(*rapid.T) {
				undo.rollBack()
				model = maps.Clone(kept)
			},
			"pack": func(t *rapid.T) {
				keep()
				messages.packAbove(rapid.SampledFrom([]int{0, 3, 20}).Draw(t, "recent"))
			},
			"freeze": func(*rapid.T) { frozen, frozenModel = messages.frozen(), maps.Clone(model) },
			"": func(t *rapid.T) {
				key := id.Draw(t, "id")
				body, exists := model[key]
				if got := messages.get(key); got.GetBody() != body || (got != nil) != exists || messages.count != len(model) {
					t.Fatalf("message %d is %.40v, of %d", key, got, messages.count)
				}
				if got := messages.keys(); !slices.Equal(got, slices.Sorted(maps.Keys(model))) {
					t.Fatalf("the keys are %v", got)
				}
				check(messages.rows, key, model)
				check(frozen, 0, frozenModel)
			},
		})
	})
}

func TestAFlatEntryKeepsEveryField(t *testing.T) {
	e := &store.Entry{Swarm: "s", Key: "a/é", Value: "v\x00", Revision: 1 << 52, Author: "bob", UpdatedMs: -5}
	for i, all := 0, e.ProtoReflect().Descriptor().Fields(); i < all.Len(); i++ {
		if !e.ProtoReflect().Has(all.Get(i)) {
			t.Errorf("flatten and this test must learn of %s", all.Get(i).Name())
		}
	}
	for _, e := range []*store.Entry{e, {}} {
		if place, flat := flatten(e); place != join(e.Swarm, e.Key) || !proto.Equal(inflate(place, flat), e) {
			t.Errorf("%v comes back as %v", e, inflate(place, flat))
		}
	}
}

func TestAListActsAsASortedSet(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		l, model := &list{}, map[ranked]bool{}
		for range rapid.IntRange(1, 20).Draw(t, "steps") {
			from, step := rapid.Uint64Range(0, 1000).Draw(t, "from"), rapid.Uint64Range(0, 3).Draw(t, "step")
			adds := rapid.Bool().Draw(t, "adds")
			for i := range rapid.Uint64Range(0, 3*maxRun).Draw(t, "count") {
				if r := (ranked{(from + i*step) / 2, (from + i*step) % 2}); adds {
					l.add(r)
					model[r] = true
				} else {
					l.remove(r)
					delete(model, r)
				}
			}
			want := slices.SortedFunc(maps.Keys(model), func(a, b ranked) int { return cmp.Or(cmp.Compare(a.rank, b.rank), cmp.Compare(a.id, b.id)) })
			want = slices.DeleteFunc(want, func(r ranked) bool { return r.rank < from/4 })
			got := slices.Collect(func(yield func(ranked) bool) { l.ascend(ranked{rank: from / 4}, yield) })
			if !slices.Equal(got, want) || l.count != len(model) {
				t.Fatalf("%d of %d elements are listed, want %d of %d", len(got), l.count, len(want), len(model))
			}
		}
	})
}

func TestARingKeepsWholeCommitsAcrossItsStretches(t *testing.T) {
	const limit, size = 5 * stretchBytes, 1000
	r := &ring{}
	for revision := uint64(1); revision <= 300; revision++ {
		if r.add(event{revision, revision - (revision-1)%3, make([]byte, size)}); revision%3 == 0 {
			r.trim(limit)
		}
	}
	if want := uint64(300 - limit/(3*(size+eventBytes))*3); r.compacted != want {
		t.Fatalf("it is compacted to %d, want %d", r.compacted, want)
	}
	for from := r.compacted; from <= 300; from++ {
		if got := slices.Collect(r.after(from)); len(got) != int(300-from) || len(got) > 0 && got[0].revision != from+1 {
			t.Errorf("%d events follow revision %d", len(got), from)
		}
	}
}

// It fails if Event gains a field that appendEvent lacks.
func TestAnEventIsEncodedAsProtobufWould(t *testing.T) {
	for _, ms := range []int64{0, -1500, 1000, 1_900_000_000_123} {
		e := &api.Event{Time: showTime(ms)}
		for i, all := 0, e.ProtoReflect().Descriptor().Fields(); i < all.Len(); i++ {
			if got := appendEvent(nil, e, ms); !bytes.Equal(got, encode(e)) {
				t.Fatalf("%v is encoded as %v", e, mustDecode(got, &api.Event{}))
			}
			setField(e, all.Get(i), 200+i)
		}
		if got := mustDecode(appendEvent(nil, e, ms), &api.Event{}); !proto.Equal(got, e) {
			t.Fatalf("%v is encoded as %v", e, got)
		}
	}
}

func setField(e *api.Event, field protoreflect.FieldDescriptor, n int) {
	if field.Name() != "time" {
		e.ProtoReflect().Set(field, protoreflect.ValueOf(map[protoreflect.Kind]any{
			protoreflect.Uint64Kind: uint64(n), protoreflect.Uint32Kind: uint32(n),
			protoreflect.EnumKind: protoreflect.EnumNumber(n), protoreflect.StringKind: strings.Repeat("x", n),
		}[field.Kind()]))
	}
}
