package manifest

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/ruchehq/ruche/internal/store"
	"github.com/ruchehq/ruche/internal/wire"
)

// Founders returns the addresses that must all be empty for a node to form a cluster. They are at least a majority of
// the peers, so every quorum of those includes one of them.
func Founders(peers []string, expect int) []string {
	if expect == 0 {
		return nil
	}
	return peers[:max(expect, len(peers)/2+1)]
}

// CheckSize refuses a cluster so large that a quorum could leave out every founder. If the founders were then wiped and
// cut off, they would form a second cluster beside that quorum. With no founders, none is ever formed.
func CheckSize(founders, nodes int) error {
	if founders == 0 || nodes <= 2*founders {
		return nil
	}
	return fmt.Errorf("a cluster of %d nodes needs %d founders, and the manifest has %d; on every node, list all the nodes "+
		"as --peers, and raise --bootstrap-expect", nodes, (nodes+1)/2, founders)
}

func (a *Applicant) founderAddrs() []string {
	return Founders(a.config.Peers, a.config.Expect)
}

// form founds a cluster if every founder is empty and this node has the first name among them.
func (a *Applicant) form(ctx context.Context, found survey) error {
	founders, err := a.founders(found)
	if err != nil {
		return err
	}
	if founders[0].Node.Id != a.config.Self.Id {
		return waiting("every founder is empty, so %s is to form the cluster; if it does not, see its log", founders[0].Node.Name)
	}
	attempt := &store.Promise{ClusterId: a.config.NewClusterID(), Proposer: a.config.Self}
	a.mu.Lock()
	earlier := a.promise
	if earlier == nil {
		a.promise = attempt
	}
	a.mu.Unlock()
	if earlier != nil {
		return promised("this node", earlier)
	}
	// The others see that the attempt has ended, and take their promises back.
	defer func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.promise = nil
	}()
	nodes, others := []*store.Node{a.config.Self}, founders[1:]
	for i, r := range a.config.Network.AskAll(ctx, others.addrs(), &store.ManifestRequest{Promise: attempt}) {
		// A node that has been wiped since the survey has another id, and may have been in a cluster in between.
		if r.GetPromise().GetClusterId() != attempt.ClusterId || r.Node.Id != others[i].Node.Id {
			return waiting("%s has not promised to form the cluster%s", r.Addr, survey{r}.failures())
		}
		nodes = append(nodes, others[i].Node)
	}
	return a.complete(attempt.ClusterId, func() error { return a.config.Folder.Found(attempt.ClusterId, nodes) })
}

// founders returns the replies of this node's founders, and of those that they name in turn, in the order of their names.
// It fails unless all are empty and agree.
func (a *Applicant) founders(found survey) (founders survey, _ error) {
	if i := slices.IndexFunc(found, func(r Reply) bool { return r.GetRemoved() }); i >= 0 {
		return nil, waiting("%s has data of cluster %s, so no other is formed; start that cluster's nodes or, to begin afresh, "+
			"empty that folder%s", found[i].Addr, found[i].ClusterId, found.failures())
	}
	addrs := slices.Clone(a.founderAddrs())
	for i := 0; i < len(addrs); i++ {
		r := found.at(addrs[i])
		if r.Err != nil {
			return nil, waiting("a cluster forms only once %s have all answered that they are in none%s",
				strings.Join(addrs, ", "), found.failures())
		}
		if err := a.checkFounder(r); err != nil {
			return nil, err
		}
		for _, addr := range r.Founders {
			if !slices.Contains(addrs, addr) {
				addrs = append(addrs, addr)
			}
		}
		switch twin := slices.IndexFunc(founders, func(other Reply) bool { return other.Node.Name == r.Node.Name }); {
		case twin < 0:
			founders = append(founders, r)
		case founders[twin].Node.Id != r.Node.Id || i < len(a.founderAddrs()):
			// Only another node's list may spell an address in a second way.
			return nil, waiting("%s and %s both lead to a node named %s; give each node a name and an address of its own",
				founders[twin].Addr, r.Addr, r.Node.Name)
		}
	}
	slices.SortFunc(founders, func(x, y Reply) int { return strings.Compare(x.Node.Name, y.Node.Name) })
	return founders, nil
}

func (a *Applicant) checkFounder(r Reply) error {
	switch {
	case !isAddrOf(r.Addr, r.Node):
		return waiting("%s leads to node %s, whose peer address is %s; unless that is a stale name, spell it the same in --peers",
			r.Addr, r.Node.Name, r.Node.PeerAddr)
	case len(r.Founders) == 0:
		return waiting("%s runs without --bootstrap-expect, so it only joins a cluster", r.Addr)
	case r.Node.Level != a.config.Self.Level:
		return waiting("%s has feature level %d, and this node %d; form a cluster with one build", r.Addr, r.Node.Level, a.config.Self.Level)
	case !bytes.Equal(r.Operator, a.config.Operator):
		return waiting("%s and this node differ in their --operator-token-file; give every node the same, or none", r.Addr)
	case r.Promise != nil:
		return promised(r.Addr, r.Promise)
	}
	return nil
}

// isAddrOf reports whether an address is meant for the node that answered there. A stale DNS record can lead to an empty node
// that has been given a member's old IP address, and that must not count as the member's answer.
func isAddrOf(addr string, node *store.Node) bool {
	host, port, _ := net.SplitHostPort(strings.ToLower(addr))
	ownHost, ownPort, _ := net.SplitHostPort(strings.ToLower(node.PeerAddr))
	firstLabel, _, _ := strings.Cut(host, ".")
	if wire.IsLoopback(host) && wire.IsLoopback(ownHost) && (host == "localhost" || ownHost == "localhost") {
		host = ownHost
	}
	return host == ownHost && port == ownPort || firstLabel == node.Name && net.ParseIP(host) == nil
}
