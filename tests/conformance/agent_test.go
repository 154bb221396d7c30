//go:build system && unix

package conformance

import (
	"encoding/json"
	"fmt"
	"maps"
	"time"

	"github.com/ruchehq/ruche/tests/conformance/internal/driver"
	"github.com/ruchehq/ruche/tests/conformance/internal/relay"
)

// These are in seconds. They are long enough that only a scenario's own faults make anything time out.
const (
	clientTimeout = 120
	longTTL       = 120
	longGrace     = 120
)

type fields = driver.Fields

// agent is one client under test, behind a relay of its own.
type agent struct {
	*scene
	name   string
	driver *driver.Driver
	relay  *relay.Relay
	// working gets the worker's reply when it returns.
	working <-chan driver.Reply
}

// connect makes a client of the scene's own subject.
func (s *scene) connect() *agent {
	s.Helper()
	return s.connectWith(s.subject, clientTimeout)
}

func (s *scene) connectWith(subject *subject, timeout float64) *agent {
	s.Helper()
	a := s.newAgent(subject)
	a.connect(timeout)
	return a
}

// newAgent starts the relay, and does not yet make the client.
func (s *scene) newAgent(subject *subject) *agent {
	s.Helper()
	s.agents++
	a := &agent{scene: s, name: fmt.Sprintf("%s-client%d", s.swarm, s.agents), driver: subject.running(s.T)}
	a.relay = must(relay.Start(s.cluster.nodes, s.addAgent(a.name)))(s)
	s.Cleanup(func() {
		defer a.relay.Close()
		a.audit()
		if s.Failed() {
			s.Logf("the last calls of %s (%s):\n%s", a.name, subject.name, a.relay.Transcript())
		}
		a.relay.Follow(nil)
		if a.working != nil && !s.Failed() {
			a.drain()
			a.awaitWorker()
		}
		a.wait("close", a.start("close", nil))
	})
	return a
}

// connect gives the client the first node's address only. It must learn the others.
func (a *agent) connect(timeout float64) {
	a.Helper()
	a.do("connect", fields{"endpoints": a.relay.Endpoints[:1], "token": a.relay.Token, "timeout": timeout})
}

// start makes a request of the client, and does not wait for its reply.
func (a *agent) start(op string, given fields) <-chan driver.Reply {
	request := fields{"client": a.name}
	maps.Copy(request, given)
	return a.driver.Send(op, request)
}

// try returns the reply to a request, which may be an error.
func (a *agent) try(op string, given fields) driver.Reply {
	a.Helper()
	return a.wait(op, a.start(op, given))
}

// do returns the reply to a request that must succeed.
func (a *agent) do(op string, given fields) driver.Reply {
	a.Helper()
	return a.succeeds(op, a.start(op, given))
}

func (a *agent) wait(op string, reply <-chan driver.Reply) driver.Reply {
	a.Helper()
	return receive(a, "the reply to "+op, reply)
}

func (a *agent) succeeds(op string, pending <-chan driver.Reply) driver.Reply {
	a.Helper()
	reply := a.wait(op, pending)
	if reply.Error != nil {
		a.Fatalf("%s failed: %+v", op, *reply.Error)
	}
	return reply
}

// refused ends the scenario unless a reply is a refusal with this reason.
func (a *agent) refused(reply driver.Reply, reason string) {
	a.Helper()
	if reply.Error == nil || reply.Error.Reason != reason {
		a.Fatalf("got the error %+v, want %s", reply.Error, reason)
	}
}

func receive[T any](a *agent, what string, from <-chan T) (value T) {
	a.Helper()
	select {
	case value = <-from:
	case <-a.driver.Ended():
		a.Fatal(a.driver.Failure())
	case <-time.After(*patience):
		a.Fatalf("gave up waiting for %s", what)
	}
	return value
}

// awaitCalls waits until the relay has had at least so many calls that match, and returns them.
func (a *agent) awaitCalls(count int, what string, match relay.Match) (calls []relay.Call) {
	a.Helper()
	a.eventually(fmt.Sprintf("the relay has seen %d of: %s", count, what), func() bool {
		calls = a.relay.Calls(match)
		return len(calls) >= count
	})
	return calls
}

// work starts the client's worker. The settings replace the usual ones.
func (a *agent) work(settings fields) *agent {
	request := fields{"queue": taskQueue, "concurrency": 1, "ttl": longTTL, "grace": longGrace}
	maps.Copy(request, settings)
	a.working = a.start("work", request)
	return a
}

func (a *agent) drain() {
	a.Helper()
	a.do("drain", nil)
}

// awaitWorker waits until the worker has returned, with no error.
func (a *agent) awaitWorker() {
	a.Helper()
	working := a.working
	a.working = nil
	a.succeeds("work", working)
}

// run is one call of the client's handler.
type run struct {
	*driver.Run
	agent *agent
}

// nextRun waits until the client calls its handler, which must be for this task.
func (a *agent) nextRun(of task) run {
	a.Helper()
	r := a.anyRun()
	equal(a.scene, "the delivery that the handler was given", r.Delivery, of.deliveryID)
	return r
}

func (a *agent) anyRun() run {
	a.Helper()
	return run{receive(a, "the handler to start", a.driver.Started(a.name)), a}
}

func (r run) start(op string, given fields) <-chan driver.Reply {
	request := fields{"run": r.Name}
	maps.Copy(request, given)
	return r.agent.driver.Send(op, request)
}

func (r run) do(op string, given fields) driver.Reply {
	r.agent.Helper()
	return r.agent.succeeds(op, r.start(op, given))
}

// leaves makes a call that must end the run, as one that has to wait does.
func (r run) leaves(op string, given fields) {
	r.agent.Helper()
	if reply := r.agent.wait(op, r.start(op, given)); reply.Error == nil {
		r.agent.Fatalf("%s returned %+v, and the handler went on", op, reply)
	}
}

func (r run) end(how string, result any) {
	r.agent.Helper()
	r.do("end", fields{"how": how, "result": result})
}

// step runs one, and returns whether its function ran and the value that it gave the handler.
func (r run) step(name string, value any, tokens int) (ran bool, returned any) {
	r.agent.Helper()
	reply := r.do("step", fields{"name": name, "value": value, "tokens": tokens})
	return reply.Ran, r.agent.parse(string(reply.Value))
}

// parse takes an absent value as null.
func (s *scene) parse(text string) (value any) {
	s.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil && text != "" {
		s.Fatalf("%.200q is not JSON: %v", text, err)
	}
	return value
}

func (r run) awaitStop() {
	r.agent.Helper()
	receive(r.agent, "the handler to be told to stop", r.Stopped)
}

func (r run) checkNotStopped() {
	r.agent.Helper()
	select {
	case <-r.Stopped:
		r.agent.Fatal("the handler was told to stop")
	default:
	}
}

// decimal returns an id as a driver takes it.
func decimal(id uint64) string {
	return fmt.Sprint(id)
}
