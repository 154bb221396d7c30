package cluster

import (
	"time"

	"github.com/hashicorp/raft"
	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/cluster/internal/raftstore"
	"github.com/ruchehq/ruche/fsm"
	"github.com/ruchehq/ruche/internal/archive"
	"github.com/ruchehq/ruche/internal/store"
	"github.com/ruchehq/ruche/internal/wire"
)

// ErrRemoved means that a folder's node is no longer a member of its cluster.
var ErrRemoved = raftstore.ErrRemoved

// Damaged says what to do about a data folder that cannot be trusted.
func Damaged(dir string, cause error) error {
	return raftstore.Damaged(dir, cause)
}

// IsEnvironmental reports whether an error comes from permissions or a lack of resources, and so shows no damage.
func IsEnvironmental(err error) bool {
	return raftstore.IsEnvironmental(err)
}

// CheckFree returns an error if a running node has the folder.
func CheckFree(dir string) error {
	return raftstore.CheckFree(dir)
}

// PrepareJoin gives a joining node an empty log. It is safe to repeat.
func PrepareJoin(dir, id string) error {
	return raftstore.Create(dir, id)
}

// Bootstrap gives the founder with this id its log. The batch comes from [fsm.Genesis], and every founder that it names is a voter.
func Bootstrap(dir, id string, genesis *store.Batch) error {
	data, err := proto.Marshal(genesis)
	if err != nil {
		return err
	}
	entry := &raft.Log{Index: fsm.GenesisIndex, Term: genesis.Epoch, Type: raft.LogCommand, Data: data}
	var voters []raft.Server
	for _, founder := range foundersOf(genesis) {
		voters = append(voters, serverOf(founder))
	}
	return raftstore.Bootstrap(dir, id, voters, entry)
}

func foundersOf(genesis *store.Batch) []*store.Node {
	return append([]*store.Node{genesis.GetGenesis().GetNode()}, genesis.GetGenesis().GetOthers()...)
}

// BootstrapFromState turns a backup's state into that of a new cluster, and gives the cluster's first node that state.
// The state's archive must be on the same file system as dir. See [fsm.Machine.ResetForNewCluster] for the rest.
func BootstrapFromState(dir string, state *State, genesis *store.Genesis, keepTokens bool) (err error) {
	defer archive.Recover(&err)
	state.ResetForNewCluster(genesis, time.Now(), keepTokens)
	captured, err := state.capture(&logGrowth{})
	if err != nil {
		return err
	}
	defer captured.Release()
	// Epochs are terms, so Raft must count on from the state's epoch.
	end := raftstore.Position{Term: state.Header().Epoch, Index: state.Index()}
	return raftstore.BootstrapFromSnapshot(dir, serverOf(genesis.Node), end, captured)
}

// serverOf returns a node as a voter in Raft's configuration.
func serverOf(node *store.Node) raft.Server {
	address := wire.Peer{ID: node.GetId(), Addr: node.GetPeerAddr()}
	return raft.Server{ID: raft.ServerID(node.GetId()), Address: raft.ServerAddress(address.String())}
}
