package transport_test

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/tests/testcluster"
)

func TestFollowerThatIsCutOff(t *testing.T) {
	t.Parallel()
	cluster := testcluster.Start(t, testcluster.Options{Nodes: 3})
	token := cluster.AddAgent("alice")

	// One write commits in the old epoch, and then a new one begins.
	var old uint64
	write := func(key string) string {
		return fmt.Sprintf(`{"meta": {"epoch": %d, "idempotencyKey": %q}, "key": %[2]q, "value": "v", "parent": 0}`, old, key)
	}
	newCaller(t, cluster, cluster.Leader(), token).post(t, "Put", write("early")).want(t, "entry.key", "early")
	old = cluster.Status().Epoch
	leader := cluster.Leader()
	check(t, leader.Stop())
	leader.Start()
	cluster.AwaitHealthy()
	follower := cluster.Others(cluster.Leader())[0]
	c := newCaller(t, cluster, follower, token)
	cluster.Eventually("the follower to apply the new epoch", func() bool { return follower.Running.Header().Epoch > old })

	// With the others' ports cut too, nothing that it forwards can arrive.
	for _, n := range cluster.Nodes {
		n.Peers.Cut()
	}
	post := func(operation, body string) answer { return send(t, c.http1, c.request(t, operation, body)) }
	stale := post("Put", write("late"))
	stale.wantRefusal(t, api.ReasonStaleEpoch)
	stale.want(t, "details.debug.header.epoch", fmt.Sprint(follower.Running.Header().Epoch))
	post("Get", `{"key": "early", "stale": true}`).want(t, "entry.value", "v")

	fresh := post("Get", `{"key": "early"}`)
	fresh.wantRefusal(t, api.ReasonNoCoordinator)
	if fresh.status != http.StatusServiceUnavailable {
		t.Errorf("NO_COORDINATOR has status %d", fresh.status)
	}
	// Replay comes before the epoch, and only a coordinator replays.
	post("Put", write("early")).wantRefusal(t, api.ReasonNoCoordinator)

	for _, n := range cluster.Nodes {
		n.Peers.Heal()
	}
	c.post(t, "Put", write("early")).want(t, "header.replayed", true)
}
