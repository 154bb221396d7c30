package node

import (
	"math"
	"runtime"
	"runtime/debug"
	"testing"
)

func TestTheLowerOfTheTwoMemoryLimitsHolds(t *testing.T) {
	for _, test := range []struct {
		cgroup           uint64
		configured, want int64
	}{{1000, math.MaxInt64, 900}, {1000, 500, 500}, {1000, 2000, 900}, {math.MaxUint64, math.MaxInt64, math.MaxInt64}} {
		if got := limitWithin(test.cgroup, test.configured); got != test.want {
			t.Errorf("%+v gave %d", test, got)
		}
	}
}

func TestMemoryUseFollowsLiveData(t *testing.T) {
	const size = 256 << 20
	var memory processMemory
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(math.MaxInt64))
	if _, limit := memory.Usage(); limit != 0 {
		t.Errorf("with no limit, it is %d", limit)
	}
	debug.SetMemoryLimit(4 * size)
	data := make([]byte, size)
	memory.Collect()
	if used, limit := memory.Usage(); used < size || limit != 4*size {
		t.Errorf("with the data, %d of %d bytes are used", used, limit)
	}
	runtime.KeepAlive(data)
	memory.Collect()
	if used, _ := memory.Usage(); used >= size {
		t.Errorf("without the data, %d bytes are used", used)
	}
}
