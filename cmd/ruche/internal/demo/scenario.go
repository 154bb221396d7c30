package demo

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/ruchehq/ruche/api"
)

// The faults are triggered by the count of completed tasks, so a slow machine sees the same sequence.
const (
	killLeaderAt    = 20
	restartLeaderAt = 35
	interruptedTask = task(50)
	killedWorker    = "carol"
	// Each worker has one task in hand and one waiting.
	tasksPerWorker = 2
)

var workerNames = []string{"alice", "bob", killedWorker, "dave"}

// The instances of the worker that is killed. The others only ever have the first.
const (
	firstInstance  = "first process"
	secondInstance = "second process"
)

// scenario runs the swarm, and causes the faults as its events go by.
type scenario struct {
	*cluster
	out     *screen
	planner *planner
	tokens  map[string]string
	// stallTimer ends a demo that makes no progress.
	stallTimer *time.Timer

	done  int
	epoch uint64
	// killedNode is the node that was killed, and epochBefore the epoch that it led.
	killedNode  string
	epochBefore uint64
	// interrupted is set once the worker has been killed.
	interrupted bool
}

// play returns once every task has completed.
func (s *scenario) play(ctx context.Context) error {
	if err := s.begin(ctx); err != nil {
		return err
	}
	for event, err := range s.operator.Watch(ctx, &api.WatchRequest{AfterRevision: new(uint64)}) {
		if err == nil {
			err = s.react(ctx, event)
		}
		if err != nil || s.done == taskCount {
			return err
		}
	}
	return errors.New("the events ended")
}

func (s *scenario) begin(ctx context.Context) error {
	if err := s.build(ctx); err != nil {
		return err
	}
	status, err := s.awaitHealthy(ctx)
	if err != nil {
		return err
	}
	if faults := unhealthy(status); len(faults) > 0 {
		return fmt.Errorf("the cluster did not form: %s", strings.Join(faults, "; "))
	}
	s.epoch = status.Epoch
	s.out.narrate(plain, "Three nodes are up. %s is the coordinator, in epoch %d.", status.Coordinator, s.epoch)

	for _, name := range append([]string{"planner"}, workerNames...) {
		s.tokens[name], err = s.addAgent(ctx, name)
		if err != nil {
			return fmt.Errorf("add agent %s: %w", name, err)
		}
	}
	for _, name := range workerNames {
		if err := s.startWorker(name, firstInstance, interruptedTask); err != nil {
			return err
		}
	}
	c, err := s.connect(ctx, s.tokens["planner"])
	if err != nil {
		return err
	}
	s.planner = &planner{client: c, tasks: map[uint64]task{}}
	s.out.narrate(plain, "A planner sends tasks to %s.\nEach node and each worker is a process of its own.", strings.Join(workerNames, ", "))
	for i := range tasksPerWorker * len(workerNames) {
		if err := s.planner.sendNext(ctx, workerNames[i%len(workerNames)]); err != nil {
			return err
		}
	}
	return nil
}

func (s *scenario) startWorker(name, instance string, stallOn task) error {
	stdin, err := json.Marshal(workerConfig{Endpoints: s.endpoints, Token: s.tokens[name], Instance: instance, StallOn: stallOn})
	if err != nil {
		return err
	}
	return s.children.start(name, stdin, childCommand, roleWorker)
}

func (s *scenario) react(ctx context.Context, event *api.Event) error {
	defer s.showProgress()
	doomed := s.planner.tasks[event.MessageId] == interruptedTask
	switch {
	case completes(event):
		if doomed {
			s.out.narrate(good, "%s finishes task %d, on attempt %d.", event.Agent, interruptedTask, event.Attempt)
		}
		return s.advance(ctx, event.Agent)
	case doomed && event.State == api.DeliveryState_DELIVERY_STATE_ACCEPTED && !s.interrupted:
		s.interrupted = true
		s.out.narrate(bad,
			"kill -9 %d: the worker %s dies while holding task %d.\nNobody tells the cluster, but nothing renews her %v lease now.",
			s.children.kill(killedWorker), killedWorker, interruptedTask, leaseTTL)
	case event.Type == api.EventType_EVENT_TYPE_LEASE_ENDED && s.children.running[event.Agent] == nil:
		s.out.narrate(good,
			"The lease has run out, so task %d is offered again.\n%s restarts: a new process, but the same agent with the same inbox.",
			interruptedTask, event.Agent)
		return s.startWorker(event.Agent, secondInstance, 0)
	}
	return nil
}

// advance counts a completion, and keeps its worker busy.
func (s *scenario) advance(ctx context.Context, worker string) error {
	s.done++
	s.stallTimer.Reset(2 * stepTimeout)
	s.showProgress()
	if err := s.planner.sendNext(ctx, worker); err != nil {
		return err
	}
	switch s.done {
	case killLeaderAt:
		return s.killLeader(ctx)
	case restartLeaderAt:
		s.out.narrate(good, "%s restarts from its own disk, and catches up on what it missed.", s.killedNode)
		return s.serve(s.killedNode)
	}
	return nil
}

func (s *scenario) killLeader(ctx context.Context) error {
	status, err := s.awaitStatus(ctx, hasCoordinator)
	if err != nil {
		return err
	}
	s.killedNode, s.epochBefore = status.Coordinator, status.Epoch
	s.out.narrate(bad, "kill -9 %d: the coordinator %s dies, with work in flight.", s.children.kill(s.killedNode), s.killedNode)
	s.showProgress()
	killed := time.Now()
	status, err = s.awaitStatus(ctx, hasCoordinator)
	if err != nil {
		return fmt.Errorf("no node took over from %s: %w", s.killedNode, err)
	}
	s.epoch = status.Epoch
	s.out.narrate(good, "%s is elected after %.1fs: epoch %d -> %d. The workers find it by themselves.",
		status.Coordinator, time.Since(killed).Seconds(), s.epochBefore, s.epoch)
	replayed, err := s.planner.sendAgain(ctx)
	if err == nil {
		s.out.narrate(plain,
			"To be safe, the planner sends its first %d tasks again.\n%s knows %d of them by their idempotency keys, and adds %d.",
			len(s.planner.sent), status.Coordinator, replayed, len(s.planner.sent)-replayed)
	}
	return err
}

func (s *scenario) showProgress() {
	s.out.progress(s.done, fmt.Sprintf("epoch %d  nodes %d/%d  workers %d/%d",
		s.epoch, s.children.alive(nodeNames), len(nodeNames), s.children.alive(workerNames), len(workerNames)))
}

func (s *scenario) close() {
	s.stallTimer.Stop()
	if s.planner != nil {
		s.planner.client.Close()
	}
	s.cluster.close()
}
