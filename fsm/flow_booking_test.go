package fsm

import (
	"fmt"
	"testing"
	"time"

	"github.com/ruchehq/ruche/api"
)

// Two queues of cheap tasks always have work, and their workers always ask before that of the costly task.
func TestACostlyTaskStartsAmongEndlessCheapOnes(t *testing.T) {
	for name, c := range map[string]struct{ first, second, costly, cheapKey string }{
		"one rate":                 {"rate", "rate", "rate", "y"},
		"a rate and a concurrency": {"rate slots", "rate slots", "rate slots", "y"},
		"each shared with another": {"rate", "slots", "rate slots", "y"},
		"two rates":                {"rate", "slow", "rate slow", "y"},
		"the rate of its key":      {"key", "key", "key", "x"},
		"its key and a shared one": {"key rate", "rate slots", "key rate slots", "x"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.addAgents("", "a")
			for _, limits := range []string{"rate rate=10 per=10s", "slow rate=10 per=17s", "slots concurrency=2", "key rate=10 per=13s perKey=true"} {
				w.must("operator SetThrottle name=" + limits)
			}
			w.must("operator SetQueue queue=first throttles=[" + c.first + "]")
			w.must("operator SetQueue queue=second throttles=[" + c.second + "]")
			w.must("operator SetQueue queue=costly throttles=[" + c.costly + "]")
			const sentAt, patience = 20, 60
			for second := range sentAt + patience {
				if second == sentAt {
					w.must("a Send to=queue:costly cost=10 fairnessKey=x")
				}
				for _, queue := range []string{"first", "second"} {
					// A task runs until its lease ends.
					w.must(fmt.Sprintf("a Send to=queue:%s fairnessKey=%s maxAttempts=1", queue, c.cheapKey))
					w.must("a Take ttl=5s queue=" + queue)
				}
				if len(w.must("a Take queue=costly").(*api.TakeResponse).Deliveries) > 0 {
					return
				}
				w.advance(time.Second)
			}
			t.Errorf("it has not started after %d seconds", patience)
		})
	}
}
