package boottime

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/ruchehq/ruche/internal/sleep"
)

// wakeCheckInterval is how soon after a suspend the hooks run.
const wakeCheckInterval = 100 * time.Millisecond

// hooks holds the functions given to OnWake. One goroutine serves them all, and only while there are any.
var hooks = struct {
	sync.Mutex
	set      map[*func()]struct{}
	watching bool
}{set: map[*func()]struct{}{}}

// OnWake calls hook after each suspend, so that it can set its timers again. Call OnWake before
// setting them. The hook must not block. It may run with no suspend, and once more after stop.
func OnWake(hook func()) (stop func()) {
	hooks.Lock()
	defer hooks.Unlock()
	hooks.set[&hook] = struct{}{}
	if !hooks.watching {
		hooks.watching = true
		go watch(offset())
	}
	return func() {
		hooks.Lock()
		defer hooks.Unlock()
		delete(hooks.set, &hook)
	}
}

// Wakes is OnWake for a select loop.
func Wakes() (woke <-chan struct{}, stop func()) {
	signal := make(chan struct{}, 1)
	return signal, OnWake(func() { sleep.Wake(signal) })
}

func watch(lastOffset time.Duration) {
	for isWatched() {
		time.Sleep(wakeCheckInterval)
		if current := offset(); current != lastOffset {
			lastOffset = current
			runHooks()
		}
	}
}

// isWatched reports whether there are hooks. If there are none, the watcher must end.
func isWatched() bool {
	hooks.Lock()
	defer hooks.Unlock()
	hooks.watching = len(hooks.set) > 0
	return hooks.watching
}

func runHooks() {
	hooks.Lock()
	all := slices.Collect(maps.Keys(hooks.set))
	hooks.Unlock()
	for _, hook := range all {
		(*hook)()
	}
}
