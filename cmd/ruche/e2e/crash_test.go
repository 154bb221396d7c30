//go:build system && unix

package e2e

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
)

const (
	writerCount = 8
	// writesPerStage is how many more writes each writer must get acknowledged between faults.
	writesPerStage = 25
)

// writer numbers its writes from 1. Each adds a key, where a lost write would
// show, and overwrites the writer's head, where an old value would.
type writer struct {
	name  string
	count atomic.Int64
	// revisions holds the revision acknowledged for each key. Read it only after the writer stops.
	revisions map[string]uint64
}

func (w *writer) head() string { return "head/" + w.name }

func (w *writer) write(ctx context.Context, c *client.Client) error {
	put := func(key, value string, parent uint64) *api.Step {
		return &api.Step{Step: &api.Step_Put{Put: &api.PutRequest{Key: key, Value: value, Parent: &parent}}}
	}
	for parent := uint64(0); ; w.count.Add(1) {
		number := fmt.Sprint(w.count.Load() + 1)
		key := "log/" + w.name + "/" + number
		reply, err := c.Commit(ctx, &api.CommitRequest{Steps: []*api.Step{put(key, key, 0), put(w.head(), number, parent)}})
		if err != nil {
			return err
		}
		w.revisions[key] = reply.Results[0].GetPut().GetEntry().GetRevision()
		parent = reply.Results[1].GetPut().GetEntry().GetRevision()
	}
}

// load is writers that run without pause, so that every kill meets writes in flight.
type load struct {
	t       *testing.T
	writers []*writer
	stop    func()
}

func startLoad(c *cluster, token string) *load {
	ctx, cancel := context.WithCancel(c.t.Context())
	var running sync.WaitGroup
	l := &load{t: c.t, stop: func() { cancel(); running.Wait() }}
	for i := range writerCount {
		w, connected := &writer{name: fmt.Sprint("w", i), revisions: map[string]uint64{}}, c.connect(token)
		l.writers = append(l.writers, w)
		running.Go(func() {
			if err := w.write(ctx, connected); ctx.Err() == nil {
				c.t.Errorf("writer %s: %v", w.name, err)
			}
		})
	}
	c.t.Cleanup(l.stop)
	return l
}

func (l *load) awaitMore() {
	l.t.Helper()
	for _, w := range l.writers {
		goal := w.count.Load() + writesPerStage
		eventually(l.t, w.name+" has written more", func() bool { return w.count.Load() >= goal || l.t.Failed() })
	}
}

// checkKept reads back every acknowledged write.
func (l *load) checkKept(c *client.Client) {
	l.t.Helper()
	stored := map[string]*api.Entry{}
	for list := (&api.ListKeysRequest{Prefix: "log/", Values: true, Limit: 1000}); ; {
		page := must(c.ListKeys(l.t.Context(), list))(l.t)
		for _, entry := range page.Entries {
			stored[entry.Key] = entry
		}
		if list.PageToken = page.NextPageToken; list.PageToken == "" {
			break
		}
	}
	for _, w := range l.writers {
		for key, revision := range w.revisions {
			if entry := stored[key]; entry.GetValue() != key || entry.GetRevision() != revision {
				l.t.Fatalf("%s was acknowledged at revision %d, and reads back as {%v}", key, revision, entry)
			}
		}
	}
	l.t.Logf("read back %d writes", len(stored))
}

func TestKillingTheLeaderLosesNoAcknowledgedWrite(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	token := c.addAgent("writer")
	load := startLoad(c, token)
	// The second election needs the vote of the first victim.
	for range 2 {
		load.awaitMore()
		leader, epoch, _ := c.leader()
		leader.kill()
		load.awaitMore()
		if successor, next, _ := c.leader(); successor == leader || next <= epoch {
			t.Fatalf("%s leads epoch %d after %s was killed in epoch %d", successor.name, next, leader.name, epoch)
		}
		c.serve(leader)
		c.awaitHealthy()
	}
	load.stop()
	load.checkKept(c.connect(token))
}

// A restarted node must not answer from a log that it has yet to apply (hashicorp/consul#2644).
func TestKillingEveryNodeLosesNoAcknowledgedWriteAndShowsNoOldValue(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	token := c.addAgent("writer")
	load := startLoad(c, token)
	load.awaitMore()
	for _, n := range c.nodes {
		n.signal(syscall.SIGKILL)
	}
	for _, n := range c.nodes {
		n.wait()
	}
	load.stop()

	// The readers are already asking when the nodes come up.
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	var readers sync.WaitGroup
	defer readers.Wait()
	defer cancel()
	for _, n := range c.nodes {
		for _, w := range load.writers {
			readers.Go(func() {
				if err := w.checkFirstRead(ctx, n, token); err != nil {
					t.Errorf("%s on %s: %v", w.head(), n.name, err)
				}
			})
		}
	}
	for _, n := range c.nodes {
		c.serve(n)
	}
	readers.Wait()
	c.awaitHealthy()
	load.checkKept(c.connect(token))
}

// checkFirstRead asks a node for the head until it answers. NOT_FOUND and
// UNAUTHENTICATED are answers too: those of a state that is older still.
func (w *writer) checkFirstRead(ctx context.Context, n *node, token string) error {
	for {
		read := &api.GetResponse{}
		err := n.post(ctx, token, &api.GetRequest{Key: w.head()}, read)
		if reason := api.ReasonOf(err); err != nil && ctx.Err() == nil && (reason == "" || isNoAnswer(reason)) {
			time.Sleep(askEvery)
			continue
		} else if err != nil {
			return err
		}
		// One write may have been in flight at the kill.
		got, _ := strconv.ParseInt(read.Entry.GetValue(), 10, 64)
		if acknowledged := w.count.Load(); got != acknowledged && got != acknowledged+1 {
			return fmt.Errorf("read write %d, and %d was acknowledged", got, acknowledged)
		}
		return nil
	}
}

// isNoAnswer reports whether a refusal says nothing about the state.
func isNoAnswer(reason string) bool {
	return reason == api.ReasonNoCoordinator || reason == api.ReasonOutcomeUnknown || reason == api.ReasonStaleEpoch
}
