package pipeline

import (
	"slices"
	"testing"
	"testing/synctest"
)

func TestASendQueueCutsFramesAndBlocksItsProducer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		out := NewSendQueue(func(int) int { return frameBytes / 2 })
		for item := range 5 {
			out.Add(item)
		}
		released := false
		go func() {
			out.WaitBelow(t.Context(), 0)
			released = true
		}()
		synctest.Wait()
		if released {
			t.Fatal("the producer went on with nothing sent")
		}
		var frames [][]int
		go func() {
			_ = out.Drain(t.Context(), func(frame []int) error {
				frames = append(frames, slices.Clone(frame))
				return nil
			})
		}()
		synctest.Wait()
		if want := [][]int{{0, 1}, {2, 3}, {4}}; !released || !slices.EqualFunc(frames, want, slices.Equal) {
			t.Errorf("sent %v, want %v; producer released: %v", frames, want, released)
		}
	})
}
