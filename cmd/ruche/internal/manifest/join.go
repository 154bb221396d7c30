package manifest

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/ruchehq/ruche/internal/store"
)

// join asks the members to admit this node. Any of them answers a node that is a member already, such as a founder.
// Only the coordinator adds one.
func (a *Applicant) join(ctx context.Context, members survey) error {
	first := members[0]
	for _, member := range members {
		if member.ClusterId != first.ClusterId {
			return waiting("%s is in cluster %s, and %s in cluster %s; list the nodes of one cluster as --peers",
				first.Addr, first.ClusterId, member.Addr, member.ClusterId)
		}
	}
	if former := a.config.RemovedFrom; former != "" && former != first.ClusterId {
		return waiting("this folder has data of cluster %s, and %s is in cluster %s; to join that, empty the folder",
			former, first.Addr, first.ClusterId)
	}
	replies := survey(a.config.Network.AskAll(ctx, members.addrs(), &store.ManifestRequest{Join: a.config.Self}))
	if slices.ContainsFunc(replies, func(r Reply) bool { return r.GetYouAreRemoved() }) {
		return ErrIDRemoved
	}
	// A founder takes the first batch from any member that has it. A member that has none may have nothing to replicate.
	slices.SortStableFunc(replies, func(x, y Reply) int { return rank(y) - rank(x) })
	if best := replies[0]; best.GetJoined() != nil && best.ClusterId == first.ClusterId {
		return a.complete(best.ClusterId, func() error { return a.config.Folder.Join(best.ManifestAnswer) })
	}
	var refusals []string
	for _, r := range replies {
		// The others only point to the coordinator.
		if r.Err == nil && r.CoordinatorAddr == "" {
			refusals = append(refusals, fmt.Sprintf("%s: %s", r.Node.Name, r.Refusal))
		}
	}
	if len(refusals) == 0 {
		return waiting("the coordinator of cluster %s does not answer%s", first.ClusterId, replies.failures())
	}
	return waiting("cluster %s has not admitted this node (%s)", first.ClusterId, strings.Join(refusals, "; "))
}

func rank(r Reply) int {
	switch {
	case r.GetGenesis() != nil:
		return 2
	case r.GetJoined() != nil:
		return 1
	}
	return 0
}
