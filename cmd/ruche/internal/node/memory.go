package node

import (
	"errors"
	"math"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/hashicorp/go-hclog"
)

// cgroupPercent is the part of a cgroup's limit that Go may use. The rest is for the program's code and the kernel.
const cgroupPercent = 90

// limitMemory has Go's collector keep within the cgroup's limit. GOMEMLIMIT can set a lower one.
func limitMemory(log hclog.Logger) {
	cgroup, err := memlimit.FromCgroup()
	switch {
	case err == nil:
		debug.SetMemoryLimit(limitWithin(cgroup, debug.SetMemoryLimit(-1)))
	case errors.Is(err, memlimit.ErrNoLimit), errors.Is(err, memlimit.ErrNoCgroup), errors.Is(err, memlimit.ErrCgroupsNotSupported):
	case os.Getenv("GOMEMLIMIT") == "":
		log.Warn("cannot read the cgroup's memory limit; if there is one, set GOMEMLIMIT a little below it", "error", err)
	}
}

func limitWithin(cgroup uint64, configured int64) int64 {
	return int64(min(cgroup/100*cgroupPercent, uint64(configured)))
}

// processMemory implements cluster.Memory.
type processMemory struct{}

// Usage counts what a collection cannot free: the live heap, the stacks and the runtime's own tables.
func (processMemory) Usage() (used, limit uint64) {
	samples := []metrics.Sample{
		{Name: "/gc/gomemlimit:bytes"},
		{Name: "/gc/heap/live:bytes"},
		{Name: "/memory/classes/heap/stacks:bytes"},
		{Name: "/memory/classes/metadata/mspan/inuse:bytes"},
		{Name: "/memory/classes/metadata/other:bytes"},
	}
	metrics.Read(samples)
	for _, sample := range samples[1:] {
		used += sample.Value.Uint64()
	}
	limit = samples[0].Value.Uint64()
	if limit == math.MaxInt64 {
		limit = 0
	}
	return used, limit
}

func (processMemory) Collect() {
	runtime.GC()
}
