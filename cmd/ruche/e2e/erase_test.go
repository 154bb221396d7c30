//go:build system && unix

package e2e

import (
	"os"
	"strings"
	"testing"

	"github.com/ruchehq/ruche/api"
)

// A supervisor reruns the same command on a disk that has been replaced (etcd-io/etcd#13509).
func TestAnErasedNodeStartsNoSecondCluster(t *testing.T) {
	t.Parallel()
	c, ctx := newCluster(t), t.Context()
	token := c.addAgent("alice")
	written := must(c.connect(token).Put(ctx, &api.PutRequest{Key: "k", Value: "kept", Parent: new(uint64)}))(t)

	// The founder is the node most likely to found again.
	erased := c.nodes[0]
	erased.kill()
	if err := os.RemoveAll(erased.dataDir); err != nil {
		t.Fatal(err)
	}
	checkRefuses := func(folder string) {
		c.serve(erased)
		code, said := erased.wait(), erased.stderr()
		if code <= 0 || !strings.Contains(said, "ruche admin invite") || !strings.Contains(said, "ruche admin join") {
			t.Errorf("serve on %s folder exited with %d, and said: %s", folder, code, said)
		}
		if made, _ := os.ReadDir(erased.dataDir); len(made) > 0 {
			t.Errorf("serve on %s folder made %v", folder, made)
		}
	}
	checkRefuses("a missing")
	if err := os.MkdirAll(erased.dataDir, 0o700); err != nil {
		t.Fatal(err)
	}
	checkRefuses("an empty")

	read := must(c.connect(token).Get(ctx, &api.GetRequest{Key: "k"}))(t)
	if read.Entry.Value != "kept" || read.Header.ClusterId != written.Header.ClusterId {
		t.Errorf("after %v, the survivors answer %v", written, read)
	}

	// The advice must work.
	c.run("admin", "remove", erased.name)
	heir := erased
	if c.nodes = c.nodes[1:]; !c.join(heir) {
		t.Skip("another program took the new node's port; all before the rejoin was checked")
	}
	c.awaitHealthy()
	eventually(t, "the new node's own copy holds the key", func() bool {
		own := &api.GetResponse{}
		return heir.post(ctx, token, &api.GetRequest{Key: "k", Stale: true}, own) == nil && own.Entry.GetValue() == "kept"
	})
}
