package node

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"
)

const (
	minHeadroom = 64 << 20
	// maxGCPercent also sets the minimum heap, which is 4 MiB for each 100 percent.
	maxGCPercent = 1000
)

// tuneGC replaces Go's default of letting garbage grow as large as the live heap. That default collects a small state many
// times a second, and doubles the memory of a large one, which is mostly bytes that need no scan.
var tuneGC = sync.OnceFunc(func() {
	if os.Getenv("GOGC") == "" && os.Getenv("GOMEMLIMIT") == "" {
		adjustGCPercent(struct{}{})
	}
})

// adjustGCPercent sets GOGC, and schedules itself to run again after the next collection.
func adjustGCPercent(struct{}) {
	heap := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/stack:bytes"}, {Name: "/gc/scan/heap:bytes"}}
	metrics.Read(heap)
	debug.SetGCPercent(percentFor(heap[0].Value.Uint64()+heap[1].Value.Uint64(), heap[1].Value.Uint64()+heap[2].Value.Uint64()))
	runtime.AddCleanup(new(*byte), adjustGCPercent, struct{}{})
}

// percentFor leaves room in proportion to what a collection has to scan, which bounds its cost for each byte allocated.
func percentFor(live, scanned uint64) int {
	headroom := max(minHeadroom, live/4, min(4*scanned, live))
	return int(min(100*headroom/max(live, 1), maxGCPercent))
}
