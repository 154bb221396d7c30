//go:build system && unix

package e2e

import (
	"io"
	"net"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
)

// wrappers is a worker and a lock, each with a program that has left a grandchild.
type wrappers struct {
	*user
	worker, locker   *process
	ofTask, ofLocker *grandchild
	task             uint64
}

// startWrappers runs programs that end when the file "go" appears.
func startWrappers(u *user, ttl string) *wrappers {
	w := &wrappers{user: u, ofTask: u.newGrandchild("ofTask"), ofLocker: u.newGrandchild("ofLocker")}
	w.task = u.submit(&api.SendRequest{})
	w.worker = u.work(`[ "$RUCHE_SUBJECT" ] && exit; `+w.ofTask.script()+until("go"), "--ttl", ttl, "--grace", "0s")
	w.locker = u.lock(w.ofLocker.script()+until("go"), "--ttl", ttl, "--grace", "0s")
	w.ofTask.awaitBirth()
	w.ofLocker.awaitBirth()
	return w
}

func (w *wrappers) signal(signal syscall.Signal) {
	w.worker.signal(signal)
	w.locker.signal(signal)
}

// supplant strikes while a rival asks for the task and the claim. The instant that it has either, that grandchild must be gone.
func (w *wrappers) supplant(strike func()) {
	t, wait := w.t, durationpb.New(patience)
	var rivals sync.WaitGroup
	defer rivals.Wait()
	if !w.ofTask.alive() || !w.ofLocker.alive() {
		t.Fatal("a grandchild is gone already")
	}
	rivals.Go(func() {
		taken, err := w.Take(t.Context(), &api.TakeRequest{Queue: w.name, Wait: wait})
		if alive := w.ofTask.alive(); alive || len(taken.GetDeliveries()) != 1 {
			t.Errorf("the rival took {%v}, with the error %v; the grandchild lives: %v", taken, err, alive)
		}
	})
	rivals.Go(func() {
		claim := w.claim()
		claim.Wait = wait
		_, err := w.Claim(t.Context(), claim)
		if alive := w.ofLocker.alive(); alive || err != nil {
			t.Errorf("the rival claimed, with the error %v; the grandchild lives: %v", err, alive)
		}
	})
	strike()
}

// recover checks that the lock owns up to its loss, and that the worker goes on under a new lease.
func (w *wrappers) recover() {
	w.locker.exits(6, "LEASE_EXPIRED")
	w.ends(w.submit(&api.SendRequest{Subject: "next"}), completed, "")
}

func TestAProgramIsGoneBeforeAnotherTakesItsPlace(t *testing.T) {
	t.Parallel()
	newLoneNode(t).share(map[string]func(*testing.T, *user){
		"the wrapper is killed": func(t *testing.T, u *user) {
			w := startWrappers(u, "4s")
			w.supplant(func() { w.signal(syscall.SIGKILL) })
			eventually(t, "the checkpoint's file is gone", func() bool {
				return len(must(filepath.Glob(filepath.Join(u.home, "ruche-*")))(t)) == 0
			})
		},
		"the wrapper is frozen": func(_ *testing.T, u *user) {
			w := startWrappers(u, "4s")
			w.supplant(func() { w.signal(syscall.SIGSTOP) })
			w.signal(syscall.SIGCONT)
			w.recover()
		},
	})
}

// A wrapper that hears nothing must act on its own clock (hashicorp/consul#1843).
func TestAWrapperThatIsCutOffStopsItsProgramInTime(t *testing.T) {
	t.Parallel()
	// The node advertises the cable's address, so the wrappers can learn of no way around it.
	c, cable := &cluster{shell: newShell(t)}, newCable(t)
	n := c.newNode("n1")
	direct := n.clientAddr
	n.clientAddr = cable.Addr().String()
	c.operatorToken = c.field("operatorToken", append([]string{"admin", "init"}, n.flags()...)...)
	n.process = c.start("serve", "--data-dir", n.dataDir, "--client-listen", direct)
	eventually(t, "the node listens", func() bool { return !n.running() || strings.Contains(n.stderr(), n.url()) })
	go cable.carry(direct)
	c.shell = c.with("RUCHE_TOKEN="+c.operatorToken, "RUCHE_ENDPOINTS="+n.url())
	c.nodes = []*node{{clientAddr: direct}}

	u := c.newUser(t)
	u.shell = u.with("RUCHE_ENDPOINTS=" + n.url())
	w := startWrappers(u, "4s")
	w.supplant(func() { cable.cut.Store(true) })
	w.locker.wait()
	w.worker.awaitStderr("stopped: the lease could not be renewed in time")
	if log := w.worker.stderr(); strings.Contains(log, "back") {
		t.Errorf("with no cluster to hand back to, the log says: %s", log)
	}
	cable.cut.Store(false)
	w.recover()
}

// cable is a proxy that, while it is cut, holds back all bytes and closes nothing.
type cable struct {
	net.Listener
	t   *testing.T
	cut atomic.Bool
}

func newCable(t *testing.T) *cable {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))(t)
	t.Cleanup(func() { listener.Close() })
	return &cable{Listener: listener, t: t}
}

func (c *cable) carry(to string) {
	for {
		near, err := c.Accept()
		if err != nil {
			return
		}
		far, err := net.Dial("tcp", to)
		if err != nil {
			near.Close()
			continue
		}
		go c.copy(near, far)
		go c.copy(far, near)
	}
}

func (c *cable) copy(to io.WriteCloser, from io.Reader) {
	defer to.Close()
	for buffer := make([]byte, 32<<10); ; {
		n, readErr := from.Read(buffer)
		for c.cut.Load() && c.t.Context().Err() == nil {
			time.Sleep(askEvery)
		}
		if _, err := to.Write(buffer[:n]); err != nil || readErr != nil {
			return
		}
	}
}

func TestAnElectionStopsNoProgram(t *testing.T) {
	t.Parallel()
	const ttl = 10 * time.Second
	c := newCluster(t)
	leader, _, _ := c.leader()
	u := c.newUser(t)
	w := startWrappers(u, ttl.String())
	fence := u.delivery(w.task).Fence
	leader.kill()

	// Once a claim that nobody renews has ended, every deadline from before the election has passed.
	timer := &api.ClaimRequest{Resources: []*api.Resource{{Resource: "name:timer"}}, Ttl: durationpb.New(ttl), Wait: durationpb.New(patience)}
	must(u.Claim(t.Context(), timer))(t)
	must(u.Claim(t.Context(), timer))(t)
	if !w.ofTask.alive() || !w.ofLocker.alive() {
		t.Error("a grandchild was killed")
	}
	u.letGo()
	w.locker.exits(0, "")
	if d := u.ends(w.task, completed, ""); d.Fence != fence {
		t.Errorf("the task was taken again: %v", d)
	}
}
