package client

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/boottime"
)

var fence7 = []*api.Holding{{Fence: 7, DeliveryId: 3}}

func TestFenceOfATakeInFlightIsNotHandedBack(t *testing.T) {
	h := newHoldings()
	h.lastTake, h.takes[1] = 1, struct{}{}
	if orphaned := h.reconcile(boottime.Now(), fence7); len(orphaned) > 0 {
		t.Fatal("handed back a fence that a Take in flight may bring")
	}
	// A worker always has a Take waiting, and a later one must not excuse the fence.
	delete(h.takes, 1)
	h.lastTake, h.takes[2] = 2, struct{}{}
	if orphaned := h.reconcile(boottime.Now(), fence7); len(orphaned) != 1 {
		t.Fatal("kept a fence that no Take brought")
	}
}

func TestFenceBeingHandedBackIsNotHeld(t *testing.T) {
	h := newHoldings()
	h.reconcile(boottime.Now(), fence7)
	// A Take that names the delivery gets the same fence until the hand-back applies.
	h.track(t.Context(), 7)
	if cause := context.Cause(h.tracked[7].ctx); !errors.Is(cause, ErrNotHeld) {
		t.Errorf("the fence's context has cause %v", cause)
	}
}

func TestOnlyALaterRenewalEndsAFence(t *testing.T) {
	h := newHoldings()
	h.track(t.Context(), 7)
	held := h.tracked[7].ctx
	h.reconcile(boottime.Now().Add(-time.Hour), nil)
	if held.Err() != nil {
		t.Fatal("a renewal sent before the Take ended its fence")
	}
	h.reconcile(boottime.Now().Add(time.Hour), nil)
	if held.Err() == nil || len(h.tracked) > 0 {
		t.Error("a fence that the lease no longer holds is still kept")
	}
}

func TestLongLeaseIsStillRenewedOften(t *testing.T) {
	for ttl, want := range map[time.Duration]time.Duration{15 * time.Second: 5 * time.Second, 24 * time.Hour: maxRenewalInterval} {
		if got := renewalInterval(ttl); got != want {
			t.Errorf("a TTL of %v is renewed every %v, want %v", ttl, got, want)
		}
	}
}
