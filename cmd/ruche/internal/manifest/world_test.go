package manifest

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"math/rand/v2"
	"slices"

	"github.com/ruchehq/ruche/internal/store"
)

var (
	errLost    = errors.New("no answer")
	errCrashed = errors.New("the process has crashed")
)

// world runs real applicants, one message at a time, in an order that a seed fixes. A cluster that has formed is only a model.
type world struct {
	random   *rand.Rand
	machines []*machine
	clusters map[string]*clusterModel
	// cut holds the directions that are cut, as pairs of names.
	cut map[[2]string]bool
	// late holds the requests that their senders have given up on, and that may yet arrive.
	late []func()
	// faulty makes messages get lost and processes crash as they write.
	faulty bool
	// forgetful plants a bug: promises are not kept on the disk.
	forgetful  bool
	ids        int
	violations []string
}

// clusterModel is a cluster's membership, by id. A member votes once it is a founder or has saved its folder.
type clusterModel struct {
	members map[string]*store.Node
	voters  map[string]bool
	// size is the most voters that it has had. served is set once it could have acknowledged a write.
	size   int
	served bool
}

// command is the part of a node's command line that a rolling change alters.
type command struct {
	peers  []string
	expect int
}

type machine struct {
	*world
	name string
	// commands are those that it may be started with.
	commands []command
	// id, promise and clusterID are its disk.
	id, clusterID string
	promise       *store.Promise
	// process is nil while it is down.
	process *process
}

// process is one run of a node. It implements Network and Folder.
type process struct {
	*machine
	applicant *Applicant
	yield     func(struct{}) bool
	resume    func() (struct{}, bool)
	stop      func()
}

func addrsOf(names ...string) (addrs []string) {
	for _, name := range names {
		addrs = append(addrs, name+":7421")
	}
	return addrs
}

func newWorld(seed uint64, commands map[string][]command) *world {
	w := &world{random: rand.New(rand.NewPCG(seed, 0)), clusters: map[string]*clusterModel{}, cut: map[[2]string]bool{}}
	for _, name := range slices.Sorted(maps.Keys(commands)) {
		w.machines = append(w.machines, &machine{world: w, name: name, commands: commands[name], id: w.newID()})
	}
	return w
}

func (w *world) newID() string {
	w.ids++
	return fmt.Sprint("id", w.ids)
}

func (w *world) oneIn(n int) bool { return w.faulty && w.random.IntN(n) == 0 }

func (w *world) close() {
	for _, m := range w.machines {
		m.crash()
	}
}

func (w *world) count(is func(*machine) bool) (n int) {
	for _, m := range w.machines {
		if is(m) {
			n++
		}
	}
	return n
}

func (m *machine) self() *store.Node {
	return &store.Node{Id: m.id, Name: m.name, PeerAddr: addrsOf(m.name)[0]}
}

func (m *machine) start() {
	if m.process != nil {
		return
	}
	p, c := &process{machine: m}, m.commands[m.random.IntN(len(m.commands))]
	p.applicant = New(Config{
		Self: m.self(), Peers: c.peers, Expect: c.expect, Promise: m.promise, Network: p, Folder: p, NewClusterID: m.newID,
	})
	p.resume, p.stop = iter.Pull(func(yield func(struct{}) bool) {
		p.yield = yield
		for m.clusterID == "" && yield(struct{}{}) {
			if err := p.applicant.Step(context.Background()); err != nil && !errors.Is(err, ErrWaiting) && !errors.Is(err, errCrashed) {
				m.violations = append(m.violations, fmt.Sprintf("%s failed: %v", m.name, err))
			}
		}
	})
	m.process = p
}

// advance lets the node run until its next message.
func (m *machine) advance() {
	if p := m.process; p != nil {
		p.resume()
		if p.applicant.failure != nil {
			m.crash()
		}
	}
}

func (m *machine) crash() {
	if p := m.process; p != nil {
		m.process = nil
		p.stop()
	}
}

func (m *machine) wipe() {
	m.crash()
	m.id, m.clusterID, m.promise = m.newID(), "", nil
}

func (p *process) AskAll(_ context.Context, addrs []string, request *store.ManifestRequest) []Reply {
	replies, self := make([]Reply, len(addrs)), p.applicant.config.Self
	for _, i := range p.random.Perm(len(addrs)) {
		replies[i] = Reply{Addr: addrs[i], Err: errLost}
		at := slices.IndexFunc(p.machines, func(m *machine) bool { return m.self().PeerAddr == addrs[i] })
		if !p.yield(struct{}{}) || at < 0 {
			continue
		}
		to := p.machines[at]
		if p.cut[[2]string{p.name, to.name}] || p.oneIn(40) {
			p.late = append(p.late, func() { to.answer(self, request) })
		} else if answer := to.answer(self, request); answer != nil && !p.cut[[2]string{to.name, p.name}] && !p.oneIn(40) {
			replies[i] = Reply{Addr: addrs[i], ManifestAnswer: answer}
		}
	}
	// The answers grow stale before they are used.
	p.yield(struct{}{})
	return replies
}

// write makes a change to the disk, unless the process crashes just before. It may also crash just after.
func (p *process) write(change func()) error {
	if p.process != p || p.oneIn(12) {
		return errCrashed
	}
	change()
	if p.oneIn(12) {
		return errCrashed
	}
	return nil
}

func (p *process) SavePromise(promise *store.Promise) error {
	return p.write(func() {
		if !p.forgetful {
			p.promise = promise
		}
	})
}

func (p *process) Found(clusterID string, founders []*store.Node) error {
	return p.write(func() {
		c := &clusterModel{members: map[string]*store.Node{}, voters: map[string]bool{}}
		for _, founder := range founders {
			c.members[founder.Id], c.voters[founder.Id] = founder, true
		}
		p.clusters[clusterID] = c
		p.enter(clusterID)
	})
}

func (p *process) Join(answer *store.ManifestAnswer) error {
	return p.write(func() { p.enter(answer.ClusterId) })
}

// enter completes the folder, and checks the guarantee: no cluster serves while a quorum's disks have another's writes.
func (m *machine) enter(clusterID string) {
	c := m.clusters[clusterID]
	m.clusterID = clusterID
	if c.members[m.id] != nil {
		c.voters[m.id] = true
	}
	c.size = max(c.size, len(c.voters))
	if c.served || m.count(func(other *machine) bool { return other.clusterID == clusterID && c.voters[other.id] }) <= len(c.voters)/2 {
		return
	}
	for id, earlier := range m.clusters {
		if earlier.served && m.count(func(other *machine) bool { return other.clusterID == id }) > earlier.size/2 {
			m.violations = append(m.violations, fmt.Sprintf("cluster %s serves beside %s", clusterID, id))
		}
	}
	c.served = true
}

// answer returns nil if the node is down.
func (m *machine) answer(caller *store.Node, request *store.ManifestRequest) *store.ManifestAnswer {
	switch {
	case m.process == nil:
		return nil
	case m.clusterID == "":
		answer := m.process.applicant.Answer(request)
		if m.process.applicant.failure != nil {
			return nil
		}
		return answer
	}
	c, answer := m.clusters[m.clusterID], &store.ManifestAnswer{Node: m.self(), ClusterId: m.clusterID}
	if request.Join == nil {
		return answer
	}
	reached := m.count(func(other *machine) bool {
		return other.process != nil && other.clusterID == m.clusterID && c.voters[other.id] && !m.cut[[2]string{m.name, other.name}]
	})
	callerRuns := m.count(func(other *machine) bool { return other.id == caller.Id && other.process != nil }) > 0
	if c.members[caller.Id] == nil && reached > len(c.voters)/2 && callerRuns {
		maps.DeleteFunc(c.members, func(_ string, member *store.Node) bool { return member.Name == caller.Name })
		maps.DeleteFunc(c.voters, func(id string, _ bool) bool { return c.members[id] == nil })
		c.members[caller.Id] = caller
	}
	if c.members[caller.Id] != nil {
		answer.Joined = &store.JoinResponse{}
	}
	return answer
}

// disturb takes random steps, with faults. Some nodes are far slower than others, and that changes now and then.
func (w *world) disturb(steps int) {
	w.faulty = true
	calm, slow := 30<<w.random.IntN(4), w.machines[0]
	for range steps {
		m, other := w.machines[w.random.IntN(len(w.machines))], w.machines[w.random.IntN(len(w.machines))]
		switch w.random.IntN(calm) {
		case 0:
			m.crash()
		case 1:
			if w.oneIn(2) {
				m.wipe()
			}
		case 2:
			w.cut[[2]string{m.name, other.name}] = true
		case 3:
			clear(w.cut)
		case 4:
			if len(w.late) > 0 {
				w.late[w.random.IntN(len(w.late))]()
			}
		case 5:
			slow = m
		default:
			if m != slow && w.oneIn(4) {
				m.start()
			}
			if m != slow {
				m.advance()
			}
		}
	}
	w.faulty = false
}

// run lets the running nodes take so many steps each, in a random order.
func (w *world) run(rounds int) {
	for range rounds * len(w.machines) {
		w.machines[w.random.IntN(len(w.machines))].advance()
	}
}

// heal ends the faults, and reports whether all nodes then come into one cluster.
func (w *world) heal() bool {
	clear(w.cut)
	for round := range 60 {
		for _, m := range w.machines {
			// A rolling change is finished in the end.
			if round == 20 && len(m.commands) > 1 {
				m.commands = m.commands[len(m.commands)-1:]
				m.crash()
			}
			m.advance()
			m.start()
		}
		w.run(10)
		if id := w.machines[0].clusterID; id != "" && w.count(func(m *machine) bool { return m.clusterID == id }) == len(w.machines) {
			return true
		}
	}
	return false
}

// hasLostQuorum reports whether a disk holds a cluster most of whose voters have been wiped. That needs an operator.
func (w *world) hasLostQuorum() bool {
	return slices.ContainsFunc(w.machines, func(holder *machine) bool {
		c := w.clusters[holder.clusterID]
		return c != nil && w.count(func(m *machine) bool { return c.voters[m.id] }) <= len(c.voters)/2
	})
}
