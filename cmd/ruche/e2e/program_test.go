//go:build system && unix

package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
)

// newLoneNode returns a cluster of one, for tests in which no node fails.
func newLoneNode(t *testing.T) *cluster {
	t.Helper()
	for range setUps {
		if c := (&cluster{shell: newShell(t)}); c.found() {
			return c
		}
	}
	t.Fatalf("a port was taken in each of %d set-ups", setUps)
	return nil
}

var agents atomic.Int32

// user is one test's share of a cluster. Its shell has a folder and an agent of its own, whose name
// also serves for a queue and a lock. Its client is another agent, the planner and the rival.
type user struct {
	shell
	*client.Client
	operator *client.Client
	name     string
}

func (c *cluster) newUser(t *testing.T) *user {
	t.Helper()
	own := *c
	own.t = t
	name := fmt.Sprint("agent", agents.Add(1))
	sh := newShell(t).with("RUCHE_ENDPOINTS="+strings.Join(urls(c.nodes), ","), "RUCHE_TOKEN="+own.addAgent(name),
		"PATH="+filepath.Dir(binary)+":"+os.Getenv("PATH"))
	sh = sh.with("TMPDIR=" + sh.home)
	return &user{sh, own.connect(own.addAgent(name+"-planner"), c.nodes...), own.connect(c.operatorToken, c.nodes...), name}
}

// work starts a worker on the user's queue that runs a shell script.
func (u *user) work(script string, flags ...string) *process {
	return u.start(slices.Concat([]string{"work", "--queue", u.name}, flags, []string{"--", "sh", "-c", script})...)
}

// lock runs a shell script under the user's lock.
func (u *user) lock(script string, flags ...string) *process {
	return u.start(slices.Concat([]string{"lock", "name:" + u.name}, flags, []string{"--", "sh", "-c", script})...)
}

func (u *user) claim() *api.ClaimRequest {
	return &api.ClaimRequest{Resources: []*api.Resource{{Resource: "name:" + u.name}}}
}

// submit sends a task, to the user's queue unless it names a recipient, and returns the message's id.
func (u *user) submit(task *api.SendRequest) uint64 {
	u.t.Helper()
	if task.Work = true; task.To == nil {
		task.To = []string{"queue:" + u.name}
	}
	return must(u.Send(u.t.Context(), task))(u.t).MessageId
}

func (u *user) delivery(message uint64) *api.Delivery {
	u.t.Helper()
	return must(u.GetMessage(u.t.Context(), &api.GetMessageRequest{MessageId: message}))(u.t).Deliveries[0]
}

// ends waits for a task to end, and demands its state and a part of its result.
func (u *user) ends(message uint64, state api.DeliveryState, result string) (d *api.Delivery) {
	u.t.Helper()
	eventually(u.t, "the task ends", func() bool {
		d = u.delivery(message)
		return slices.Contains([]api.DeliveryState{completed, failed, dead, api.DeliveryState_DELIVERY_STATE_CANCELLED}, d.State)
	})
	if d.State != state || !strings.Contains(d.Result, result) {
		u.t.Fatalf("the task ended as {%.2000v}, want %v with %q", d, state, result)
	}
	return d
}

const (
	completed = api.DeliveryState_DELIVERY_STATE_COMPLETED
	failed    = api.DeliveryState_DELIVERY_STATE_FAILED
	dead      = api.DeliveryState_DELIVERY_STATE_DEAD
)

// letGo frees the scripts that wait for the file "go".
func (u *user) letGo() {
	u.t.Helper()
	must(0, os.WriteFile(filepath.Join(u.home, "go"), nil, 0o600))(u.t)
}

func (u *user) has(name string) bool {
	_, err := os.Stat(filepath.Join(u.home, name))
	return err == nil
}

func (u *user) awaitFile(name string) {
	u.t.Helper()
	eventually(u.t, name+" exists", func() bool { return u.has(name) })
}

// until is a script that waits for a file, for a couple of minutes at most.
func until(file string) string {
	return fmt.Sprintf(`n=0; until [ -e %s ]; do [ $((n+=1)) -lt 2400 ] || exit 99; sleep 0.05; done; `, file)
}

// grandchild is a process that a script leaves in the background, and that only SIGKILL ends.
// It holds a named pipe open, which shows at any instant whether it lives, whoever reaps it.
type grandchild struct {
	user *user
	name string
	pipe int
}

func (u *user) newGrandchild(name string) *grandchild {
	u.t.Helper()
	path := filepath.Join(u.home, name)
	must(0, syscall.Mkfifo(path, 0o600))(u.t)
	pipe := must(syscall.Open(path, syscall.O_RDONLY|syscall.O_NONBLOCK|syscall.O_CLOEXEC, 0))(u.t)
	u.t.Cleanup(func() { syscall.Close(pipe) })
	return &grandchild{u, name, pipe}
}

// script starts it, and goes on once it runs.
func (g *grandchild) script() string {
	return fmt.Sprintf(`(trap '' TERM HUP; exec 7>%[1]s; : >%[1]s.born; exec sleep 120) & `, g.name) + until(g.name+".born")
}

func (g *grandchild) awaitBirth() {
	g.user.t.Helper()
	g.user.awaitFile(g.name + ".born")
}

func (g *grandchild) alive() bool {
	_, err := syscall.Read(g.pipe, make([]byte, 1))
	return errors.Is(err, syscall.EAGAIN)
}

// exits demands a process's exit code, and a part of its standard error.
func (p *process) exits(code int, complaint string) {
	p.t.Helper()
	if got := p.wait(); got != code || !strings.Contains(p.stderr(), complaint) {
		p.t.Fatalf("%v exited with %d, want %d and %q:\n%s", p.cmd.Args, got, code, complaint, p.stderr())
	}
}

func (p *process) awaitStderr(text string) {
	p.t.Helper()
	eventually(p.t, "standard error has "+text, func() bool { return strings.Contains(p.stderr(), text) })
}

// share runs tests side by side on one cluster.
func (c *cluster) share(tests map[string]func(*testing.T, *user)) {
	for name, test := range tests {
		c.t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, c.newUser(t))
		})
	}
}
