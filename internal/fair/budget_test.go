package fair

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
)

const mib = 1 << 20

func fill(b *Budget, owner string) (items int) {
	for b.TryAdd(owner, mib) {
		items++
	}
	return items
}

func TestEachOwnerLeavesRoomForTheNext(t *testing.T) {
	b := NewBudget(81 * mib)
	if b.IsShort() {
		t.Error("an empty budget is short")
	}
	var got []int
	for _, owner := range []string{"a", "b", "c", "d", "e", "f"} {
		got = append(got, fill(b, owner))
	}
	if want := []int{54, 18, 6, 2, 1, 1}; !slices.Equal(got, want) || !b.IsShort() || b.Held() != 82*mib {
		t.Errorf("the owners got %v, want %v", got, want)
	}
	b.Remove("a", 54*mib)
	if !b.HasRoom("b") || len(b.held) != 5 {
		t.Error("what was given back is still counted")
	}
}

func TestWaitersAreServedInOrderAndMayLeave(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := NewBudget(3 * mib)
		fill(b, "a")
		leaving, leave := context.WithCancel(t.Context())
		served := make(chan int, 3)
		for i, ctx := range []context.Context{t.Context(), leaving, t.Context()} {
			go func() {
				if b.Acquire(ctx, "a", mib) == nil {
					served <- i
				}
			}()
			synctest.Wait()
		}
		leave()
		for _, want := range []int{0, 2} {
			synctest.Wait()
			if len(served) > 0 {
				t.Fatal("a waiter was served without room")
			}
			b.Remove("a", mib)
			if got := <-served; got != want {
				t.Errorf("waiter %d was served, want %d", got, want)
			}
		}
		if b.Held() != 2*mib || len(b.waiting) > 0 {
			t.Errorf("%d bytes are held, and %d owners wait", b.Held(), len(b.waiting))
		}
	})
}
