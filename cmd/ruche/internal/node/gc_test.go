package node

import "testing"

func TestHeadroomFollowsWhatACollectionMustScan(t *testing.T) {
	const mib = 1 << 20
	for _, test := range []struct {
		live, scanned uint64
		want          int
	}{{0, 0, maxGCPercent}, {32 * mib, mib, 200}, {1000 * mib, 10 * mib, 25}, {1000 * mib, 150 * mib, 60}, {100 * mib, 150 * mib, 100}} {
		if got := percentFor(test.live, test.scanned); got != test.want {
			t.Errorf("%+v gave %d", test, got)
		}
	}
}
