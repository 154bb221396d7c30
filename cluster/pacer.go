package cluster

import (
	"context"
	"time"

	"github.com/ruchehq/ruche/internal/sleep"
)

const (
	// burst is how long paced work runs between pauses. Time beyond maxBurst is taken for a wait, and earns no pause.
	burst    = 10 * time.Millisecond
	maxBurst = 100 * time.Millisecond
)

// pacer pauses long work between bursts. Every node takes its snapshot or checks its archive at about the same moment,
// so at full speed they would slow every quorum at once.
type pacer struct {
	// rest is how many times as long as it has worked it pauses. With 1, the work takes at most half a core.
	rest    int
	resumed time.Time
}

func newPacer(rest int) *pacer {
	return &pacer{rest, time.Now()}
}

func (p *pacer) pause(ctx context.Context) {
	if worked := time.Since(p.resumed); worked >= burst {
		sleep.For(ctx, time.Duration(p.rest)*min(worked, maxBurst))
		p.resumed = time.Now()
	}
}

// Write paces whoever writes to it.
func (p *pacer) Write(data []byte) (int, error) {
	p.pause(context.Background())
	return len(data), nil
}
