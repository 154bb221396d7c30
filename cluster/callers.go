package cluster

import (
	"sync"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/fsm"
)

// maxCallers bounds the tokens whose swarms are remembered. Past it, all are forgotten.
const maxCallers = 1 << 17

// callers remembers the swarm of each token, so that a call can queue while an entry is being applied.
// The swarm decides only whose turn and whose memory a call uses.
// The state machine still checks the token.
type callers struct {
	mu     sync.RWMutex
	swarms map[callerKey]string
}

type callerKey struct {
	credential, named string
}

// SwarmOf returns the swarm of the calls that have this credential and name this swarm, or none.
// It returns "" unless this node knows the credential as an agent's, an operator's or a sign-in's.
func (n *Node) SwarmOf(credential []byte, named string) string {
	if len(credential) == 0 {
		return ""
	}
	c := &n.callers
	c.mu.RLock()
	swarm, known := c.swarms[callerKey{string(credential), named}]
	c.mu.RUnlock()
	if known {
		return swarm
	}
	payload, err := proto.Marshal(&api.GetCallerRequest{Meta: &api.Meta{Swarm: named}})
	if err != nil {
		return ""
	}
	request, refusal := fsm.Prepare("GetCaller", credential, payload)
	if refusal != nil {
		return ""
	}
	swarm = n.swarmOfRequest(request)
	if swarm == "" {
		return ""
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.swarms == nil || len(c.swarms) >= maxCallers {
		c.swarms = map[callerKey]string{}
	}
	c.swarms[callerKey{string(credential), named}] = swarm
	return swarm
}

// ForgetCaller makes SwarmOf look again. It keeps a token that has stopped working from using its swarm's memory.
func (n *Node) ForgetCaller(credential []byte, named string) {
	n.callers.mu.Lock()
	defer n.callers.mu.Unlock()
	delete(n.callers.swarms, callerKey{string(credential), named})
}

func (n *Node) swarmOfRequest(request *fsm.Request) (swarm string) {
	n.replica.read(func(m fsm.Machine) { swarm = m.SwarmOf(request) })
	return swarm
}
