package client

import (
	"slices"
	"testing"
)

func TestReportsSettleOnlyAnsweredCalls(t *testing.T) {
	l := newSession()
	waiting, settled := l.begin(), uint64(0)
	for range 10 * settleInterval {
		call := l.begin()
		if call.Settled > 0 && (call.Settled >= call.Sequence || !slices.Equal(call.Open, []uint64{waiting.Sequence})) {
			t.Fatalf("call %d reports %d settled but for %v", call.Sequence, call.Settled, call.Open)
		}
		settled = max(settled, call.Settled)
		l.settle(call)
	}
	if settled < 8*settleInterval {
		t.Errorf("one long wait held the reports back at %d", settled)
	}
}
