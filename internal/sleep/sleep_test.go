package sleep

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestRoundsComeOnlyAfterSignalsAndKeepTheirGap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		signal, start := make(chan struct{}, 1), time.Now()
		for _, second := range []time.Duration{60, 61} {
			time.AfterFunc(second*time.Second, func() { Wake(signal) })
		}
		var seconds []float64
		for range Rounds(ctx, signal, 10*time.Second) {
			seconds = append(seconds, time.Since(start).Seconds())
		}
		if !slices.Equal(seconds, []float64{0, 60, 70}) {
			t.Errorf("the rounds came at %v", seconds)
		}
	})
}
