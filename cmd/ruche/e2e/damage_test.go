//go:build system && unix

package e2e

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
)

func putKey(t *testing.T, c *client.Client, key, value string) error {
	_, err := c.Put(t.Context(), &api.PutRequest{Key: key, Value: value, Parent: new(uint64)})
	return err
}

// https://github.com/nats-io/nats-server/issues/7549
func TestDamageToAnyFileStopsItsNodeAndLosesNothing(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	operator, victim := c.connect(c.operatorToken), c.nodes[1]
	if err := putKey(t, operator, "k", "precious"); err != nil {
		t.Fatal(err)
	}
	// Every node then holds the write.
	c.run("admin", "verify")
	victim.kill()

	// The byte after a marker is sure to matter, as free space in the log is not.
	for file, marker := range map[string]string{
		"node.json": `"peerAddr": "127.0.0.`, "node.key": "\n", "ca.pem": "\n", "ca.key": "\n", "raft.db": "preciou",
	} {
		path := filepath.Join(victim.dataDir, file)
		whole := must(os.ReadFile(path))(t)
		at := bytes.Index(whole, []byte(marker)) + len(marker)
		for how, damage := range map[string]func() error{
			"flipped": func() error {
				return os.WriteFile(path, bytes.ReplaceAll(whole, whole[at-len(marker):at+1], []byte(marker+string(whole[at]^1))), 0o600)
			},
			"cut short": func() error { return os.Truncate(path, int64(min(len(whole)/2, 10_000))) },
			"missing":   func() error { return os.Remove(path) },
		} {
			if err := damage(); err != nil {
				t.Fatal(err)
			}
			c.serve(victim)
			if code, said := victim.wait(), victim.stderr(); code != 1 || !strings.Contains(said, "is damaged") || !strings.Contains(said, "admin remove") {
				t.Errorf("with %s %s, serve exited with %d, and said: %s", file, how, code, said)
			}
			if err := os.WriteFile(path, whole, 0o600); err != nil {
				t.Fatal(err)
			}
		}
	}
	c.serve(victim)
	c.awaitHealthy()
	c.run("admin", "verify")
	if got := c.run("get", "k"); got != "precious" {
		t.Errorf("the key is %q", got)
	}
}

// A limit on the size of files fails writes as a full disk does, and needs no root.
func TestANodeThatCannotWriteStopsAndLosesNothing(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	operator, victim := c.connect(c.operatorToken), c.nodes[0]
	victim.kill()
	size := must(os.Stat(filepath.Join(victim.dataDir, "raft.db")))(t).Size()
	victim.process = c.launch(c.program("bash", "-c", fmt.Sprintf(`ulimit -f %d; exec "$0" serve --data-dir "$1"`, size>>10), binary, victim.dataDir))
	c.run("admin", "status", "--wait")
	c.run("admin", "transfer", victim.name)

	value, written := strings.Repeat("x", 1<<20), 0
	for ; victim.running() && written < 60; written++ {
		if err := putKey(t, operator, fmt.Sprint("k", written), value); err != nil {
			t.Fatal(err)
		}
	}
	if code, said := victim.wait(), victim.stderr(); code != 1 || !strings.Contains(said, "free or repair the disk, and start the node again") {
		t.Fatalf("the node exited with %d, and said: %s", code, said)
	}
	c.serve(victim)
	c.awaitHealthy()
	c.run("admin", "verify")
	for i := range written {
		if got := must(operator.Get(t.Context(), &api.GetRequest{Key: fmt.Sprint("k", i)}))(t); got.Entry.Value != value {
			t.Fatalf("key %d is wrong", i)
		}
	}
}
