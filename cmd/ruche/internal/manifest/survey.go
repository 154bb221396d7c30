package manifest

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/ruchehq/ruche/internal/store"
)

// survey is one reply from each address that was asked.
type survey []Reply

// survey asks the peers where they stand, and then every address that their answers name.
// Other nodes may have another list, and the coordinator may be on none.
func (a *Applicant) survey(ctx context.Context, promise *store.Promise) (found survey) {
	named := append(slices.Clone(a.config.Peers), promise.GetProposer().GetPeerAddr())
	for {
		slices.Sort(named)
		named = slices.DeleteFunc(slices.Compact(named), func(addr string) bool { return addr == "" || found.at(addr).Addr != "" })
		if len(named) == 0 {
			return found
		}
		replies := a.config.Network.AskAll(ctx, named, &store.ManifestRequest{})
		found, named = append(found, replies...), nil
		for _, reply := range replies {
			named = append(named, reply.GetCoordinatorAddr())
			named = append(named, reply.GetFounders()...)
		}
	}
}

func (s survey) at(addr string) Reply {
	if i := slices.IndexFunc(s, func(r Reply) bool { return r.Addr == addr }); i >= 0 {
		return s[i]
	}
	return Reply{}
}

// members returns the replies of the nodes that are in a cluster.
func (s survey) members() survey {
	return slices.DeleteFunc(slices.Clone(s), func(r Reply) bool { return r.GetClusterId() == "" || r.Removed })
}

// showsEnded reports whether the proposer has given up the attempt of a promise, or has lost its folder.
func (s survey) showsEnded(promise *store.Promise) bool {
	return slices.ContainsFunc(s, func(r Reply) bool {
		if r.Err != nil || r.Node.Name != promise.Proposer.GetName() {
			return false
		}
		return r.ClusterId != promise.ClusterId && r.Promise.GetClusterId() != promise.ClusterId
	})
}

// failures describes the addresses that did not answer, for the end of a sentence.
func (s survey) failures() string {
	var lines []string
	for _, r := range s {
		if r.Err != nil {
			lines = append(lines, fmt.Sprintf("%s: %v", r.Addr, r.Err))
		}
	}
	if len(lines) == 0 {
		return ""
	}
	return " (" + strings.Join(lines, "; ") + ")"
}

func (s survey) addrs() (addrs []string) {
	for _, r := range s {
		addrs = append(addrs, r.Addr)
	}
	return addrs
}
