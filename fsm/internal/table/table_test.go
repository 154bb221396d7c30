package table

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/ruchehq/ruche/internal/store"
)

func TestAPackedTableActsAsAMap(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		undo := &UndoLog{}
		messages := New(undo, new(NewMeter(NoLimit)), (*store.Message).GetId)
		model, kept, frozenModel := map[uint64]string{}, map[uint64]string{}, map[uint64]string{}
		frozen, id := messages.Snapshot(nil), rapid.Uint64Range(0, 80)
		keep := func() {
			undo.Commit()
			kept = maps.Clone(model)
		}
		check := func(records iter.Seq[*store.Message], from uint64, model map[uint64]string) {
			want := slices.DeleteFunc(slices.Sorted(maps.Keys(model)), func(id uint64) bool { return id < from })
			var got []uint64
			for message := range records {
				if message.Body != model[message.Id] {
					t.Fatalf("message %d is %.40v", message.Id, message)
				}
				got = append(got, message.Id)
			}
			if !slices.Equal(got, want) {
				t.Fatalf("from %d the rows are %v, want %v", from, got, want)
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"put": func(t *rapid.T) {
				size := rapid.SampledFrom([]int{0, 300, maxPackedBytes - 6, maxPackedBytes, 70_000}).Draw(t, "size")
				for from, i := id.Draw(t, "id"), rapid.Uint64Range(1, 30).Draw(t, "count"); i > 0; i-- {
					model[from+i] = strings.Repeat(string(rune('a'+i)), size)
					messages.Put(&store.Message{Id: from + i, Body: model[from+i]})
				}
			},
			"remove": func(t *rapid.T) {
				for from, i := id.Draw(t, "id"), rapid.Uint64Range(1, 20).Draw(t, "count"); i > 0; i-- {
					delete(model, from+i)
					messages.Remove(&store.Message{Id: from + i})
				}
			},
			"remove the first": func(*rapid.T) {
				if first := messages.First(); first != nil {
					delete(model, slices.Min(slices.Collect(maps.Keys(model))))
					messages.RemoveFirst(first)
				}
			},
			"roll back": func(*rapid.T) {
				undo.RollBack()
				model = maps.Clone(kept)
			},
			"pack": func(t *rapid.T) {
				keep()
				messages.Pack(rapid.SampledFrom([]int{0, 3, 20}).Draw(t, "recent"))
			},
			"freeze": func(*rapid.T) { frozen, frozenModel = messages.Snapshot(nil), maps.Clone(model) },
			"": func(t *rapid.T) {
				key := id.Draw(t, "id")
				body, exists := model[key]
				if got := messages.Get(key); got.GetBody() != body || (got != nil) != exists || messages.Len() != len(model) {
					t.Fatalf("message %d is %.40v, of %d", key, got, messages.Len())
				}
				if got := messages.Keys(); !slices.Equal(got, slices.Sorted(maps.Keys(model))) {
					t.Fatalf("the keys are %v", got)
				}
				check(func(yield func(*store.Message) bool) { messages.Ascend(key, yield) }, key, model)
				check(func(yield func(*store.Message) bool) {
					frozen(func(data []byte) bool { return yield(DecodeRecord[store.Message](data)) })
				}, 0, frozenModel)
			},
		})
	})
}

func TestAListActsAsASortedSet(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		l, model := &list{}, map[Item]bool{}
		for range rapid.IntRange(1, 20).Draw(t, "steps") {
			from, step := rapid.Uint64Range(0, 1000).Draw(t, "from"), rapid.Uint64Range(0, 3).Draw(t, "step")
			adds := rapid.Bool().Draw(t, "adds")
			for i := range rapid.Uint64Range(0, 3*maxRun).Draw(t, "count") {
				if r := (Item{(from + i*step) / 2, (from + i*step) % 2}); adds {
					l.add(r)
					model[r] = true
				} else {
					l.remove(r)
					delete(model, r)
				}
			}
			want := slices.SortedFunc(maps.Keys(model), func(a, b Item) int {
				return cmp.Or(cmp.Compare(a.Rank, b.Rank), cmp.Compare(a.ID, b.ID))
			})
			want = slices.DeleteFunc(want, func(r Item) bool { return r.Rank < from/4 })
			got := slices.Collect(func(yield func(Item) bool) { l.ascend(Item{Rank: from / 4}, yield) })
			if !slices.Equal(got, want) || l.count != len(model) {
				t.Fatalf("%d of %d elements are listed, want %d of %d", len(got), l.count, len(want), len(model))
			}
		}
	})
}

func TestTheMeterAbortsOnlyWhatIsOverItsBudget(t *testing.T) {
	meter := NewMeter(NoLimit)
	reached := 0
	aborted := meter.WithBudget(10, func() {
		meter.Charge(6)
		meter.Exempt(func() { meter.Charge(100) })
		meter.Charge(4)
		reached = meter.Used
		meter.Charge(1)
		t.Error("a charge past the budget returned")
	})
	if !aborted || reached != 110 {
		t.Errorf("aborted is %v, after %d units", aborted, reached)
	}
	defer func() {
		if cause := recover(); cause != "a bug" {
			t.Errorf("another panic came out as %v", cause)
		}
	}()
	meter.WithBudget(10, func() { panic("a bug") })
}
