package cluster_test

import (
	"fmt"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cluster"
	"github.com/ruchehq/ruche/fsm"
	"github.com/ruchehq/ruche/internal/secret"
	"github.com/ruchehq/ruche/tests/testcluster"
)

func TestMain(m *testing.M) {
	testcluster.Main(m)
}

func start(t *testing.T, options testcluster.Options) *testcluster.Cluster {
	t.Parallel()
	return testcluster.Start(t, options)
}

func create(key, value string) *api.PutRequest {
	return &api.PutRequest{Key: key, Value: value, Parent: new(uint64)}
}

func valueOf(key string) string {
	return key + strings.Repeat(".", 256)
}

// writeKeys creates prefix0, prefix1 and so on, one after another.
func writeKeys(t *testing.T, c *client.Client, prefix string, count int) {
	t.Helper()
	for i := range count {
		key := fmt.Sprint(prefix, i)
		if _, err := c.Put(t.Context(), create(key, valueOf(key))); err != nil {
			t.Errorf("put %s: %v", key, err)
			return
		}
	}
}

func checkKeys(t *testing.T, c *client.Client, prefix string, count int) {
	t.Helper()
	for i := range count {
		key := fmt.Sprint(prefix, i)
		if got, err := c.Get(t.Context(), &api.GetRequest{Key: key}); got.GetEntry().GetValue() != valueOf(key) {
			t.Fatalf("get %s: %v, %v", key, got, err)
		}
	}
}

func awaitSameState(c *testcluster.Cluster) {
	c.Eventually("the replicas' digests to agree", func() bool {
		digests := map[string]bool{}
		for _, n := range c.Nodes {
			digests[n.Running.Digest()] = true
		}
		return len(digests) == 1
	})
}

func prepare(t *testing.T, token string, req proto.Message) *fsm.Request {
	t.Helper()
	payload, err := proto.Marshal(req)
	if err != nil {
		t.Fatal(err)
	}
	operation := strings.TrimSuffix(string(req.ProtoReflect().Descriptor().Name()), "Request")
	request, refusal := fsm.Prepare(operation, secret.Hash(token), payload)
	if refusal != nil {
		t.Fatal(refusal)
	}
	return request
}

// submit hands one attempt straight to a node, with no client to retry it. It
// returns nil if the node does not take itself for the coordinator.
func submit(t *testing.T, n *testcluster.Node, token string, req proto.Message) <-chan cluster.Reply {
	t.Helper()
	return submitTo(t, n.Running, token, req)
}

func submitTo(t *testing.T, n *cluster.Node, token string, req proto.Message) <-chan cluster.Reply {
	t.Helper()
	replies := make(chan cluster.Reply, 1)
	if !n.Submit(t.Context(), "", prepare(t, token, req), func(reply cluster.Reply) { replies <- reply }) {
		return nil
	}
	return replies
}

// submitToLeader tries again if an election comes between finding the leader and reaching it.
func submitToLeader(t *testing.T, c *testcluster.Cluster, token string, req proto.Message) (replies <-chan cluster.Reply) {
	t.Helper()
	c.Eventually("a coordinator", func() bool {
		replies = submit(t, c.Leader(), token, req)
		return replies != nil
	})
	return replies
}

func stop(t *testing.T, nodes ...*testcluster.Node) {
	t.Helper()
	for _, n := range nodes {
		if err := n.Stop(); err != nil {
			t.Fatal(err)
		}
	}
}
