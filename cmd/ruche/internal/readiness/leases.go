package readiness

import (
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/sleep"
)

// maxExpiryWait is the longest TTL that a check waits out. On a cluster with none so short, it closes the lease.
const maxExpiryWait = 30 * time.Second

func (t *trial) limits() *api.Limits {
	return must[api.DescribeResponse](t.anonymous(), &api.DescribeRequest{}).Limits
}

func under(lease *api.Lease) *api.Meta {
	return &api.Meta{LeaseId: lease.GetId()}
}

func identityOutlivesLeases(t *trial) {
	ann, bob, ttl := t.agent("ann"), t.agent("bob"), t.limits().GetMaxTtl()
	old := must[api.OpenLeaseResponse](bob, &api.OpenLeaseRequest{Instance: "first", Ttl: ttl}).Lease
	message := ann.send(false, bob.name).MessageId
	refused(bob, &api.OpenLeaseRequest{Instance: "second", Ttl: ttl}, api.ReasonLeaseHeld, "a second instance that did not take over")
	next := must[api.OpenLeaseResponse](bob, &api.OpenLeaseRequest{Instance: "second", Ttl: ttl, Takeover: old.GetId()}).Lease
	t.expect(next.GetId() > old.GetId() && next.GetAgent() == bob.name,
		"a second instance of %s took over from lease %d with lease %d", bob.name, old.GetId(), next.GetId())
	refused(bob, &api.RenewLeaseRequest{Meta: under(old)}, api.ReasonLeaseExpired, "renewing the first lease")
	inbox := must[api.FetchResponse](bob, &api.FetchRequest{Meta: under(next)})
	t.expect(first(inbox.Deliveries).GetMessageId() == message, "the second instance got message %d, sent in the time of the first", message)
}

func epochIsExplicit(t *trial) {
	ann := t.agent("ann")
	header := must[api.GetCallerResponse](ann, &api.GetCallerRequest{}).Header
	status := must[api.GetStatusResponse](t.operator(), &api.GetStatusRequest{})
	leads := slices.ContainsFunc(status.Nodes, func(n *api.Node) bool {
		return n.Name == header.GetCoordinator() && n.Role == api.Role_ROLE_COORDINATOR
	})
	t.expect(leads && header.GetClusterId() != "" && header.GetEpoch() != 0 && header.GetEpoch() == status.Epoch,
		"a reply named cluster %s, its leader %s and epoch %d, as the status does",
		header.GetClusterId(), header.GetCoordinator(), header.GetEpoch())
	must[api.PutResponse](ann, t.put("pinned", 0, &api.Meta{Epoch: header.GetEpoch(), ClusterId: header.GetClusterId()}))
	refused(ann, t.put("other", 0, &api.Meta{ClusterId: "another"}), api.ReasonClusterChanged, "a write for another cluster")
	refusal := refused(ann, t.put("future", 0, &api.Meta{Epoch: header.GetEpoch() + 1<<32}),
		api.ReasonInvalid, "a write for an epoch that has not begun")
	t.expect(refusal.GetHeader().GetEpoch() == header.GetEpoch(), "that refusal named the epoch too")
}

func theStaleIsRejected(t *trial) {
	ann := t.agent("ann")
	// Every cluster has had an epoch before its first election.
	stale := t.put("stale", 0, &api.Meta{Epoch: t.epoch - 1})
	refused(ann, stale, api.ReasonStaleEpoch, "a write under the epoch before")
	for _, url := range t.Nodes {
		there := ann
		there.url = url
		if _, err := try[api.PutResponse](there, stale); api.ReasonOf(err) == api.ReasonNoCoordinator {
			t.expect(true, "%s could not be asked", url)
		} else {
			t.expectRefusal(err, api.ReasonStaleEpoch, "the same at "+url)
		}
	}

	ttl := durationpb.New(min(max(t.limits().GetMinTtl().AsDuration(), 2*time.Second), t.limits().GetMaxTtl().AsDuration()))
	ann.send(true, ann.name)
	work := first(must[api.TakeResponse](ann, &api.TakeRequest{Ttl: ttl}).Deliveries)
	lease := &api.Lease{Id: work.GetLeaseId()}
	ann.awaitExpiry(lease, ttl.AsDuration())
	refused(ann, t.put("late", 0, under(lease)), api.ReasonLeaseExpired, "a write under that lease")
	refused(ann, &api.FinishRequest{DeliveryId: work.GetId(), Fence: work.GetFence(), Outcome: api.Outcome_OUTCOME_COMPLETED},
		api.ReasonStaleFence, "its worker's late result")
	written := must[api.ListKeysResponse](ann, &api.ListKeysRequest{Prefix: t.prefix}).Entries
	t.expect(len(written) == 0, "none of those writes applied")
}

// awaitExpiry returns once a lease has ended. The cluster clock may run slow, but never fast.
func (c caller) awaitExpiry(lease *api.Lease, ttl time.Duration) {
	if ttl > maxExpiryWait {
		must[api.CloseLeaseResponse](c, &api.CloseLeaseRequest{Meta: under(lease)})
		c.expect(true, "lease %d was closed, since the shortest TTL here, %v, is too long to wait for", lease.Id, ttl)
		return
	}
	live := true
	for limit := time.Now().Add(ttl + callTimeout); live && !c.failed && time.Now().Before(limit); {
		sleep.For(c.ctx, ttl/10)
		leases := must[api.ListLeasesResponse](c, &api.ListLeasesRequest{}).Leases
		live = slices.ContainsFunc(leases, func(l *api.Lease) bool { return l.Id == lease.Id })
	}
	c.expect(!live, "lease %d, not renewed within its %v, expired", lease.Id, ttl)
}
