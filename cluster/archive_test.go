package cluster_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cluster"
	"github.com/ruchehq/ruche/tests/testcluster"
	"github.com/ruchehq/ruche/tests/testhistory"
)

// checkpointFiles matches the files of a node's checkpoint, from its data folder.
const checkpointFiles = "snapshots/*/archive/"

// storeHistory leaves each node with history that only its checkpoint has, and with too little log to rebuild it.
func storeHistory(t *testing.T, c *testcluster.Cluster) (h *testhistory.History, token string) {
	token = c.AddAgent("historian")
	h = testhistory.Store(t, c.Connect(token), 10, 2)
	awaitSameState(c)
	for _, n := range c.Nodes {
		if err := n.Running.TakeSnapshot(); err != nil {
			t.Fatal(err)
		}
		if first, _ := n.Running.Log(); first <= 1 {
			t.Fatalf("%s still has its whole log", n.Name)
		}
	}
	return h, token
}

func flipMiddle(data []byte) []byte {
	data[len(data)/2] ^= 1
	return data
}

// checkpointDamage has each way to damage a checkpoint. damage returns nil to remove the file.
var checkpointDamage = map[string]struct {
	file   string
	damage func([]byte) []byte
}{
	"altered entry": {"*.sst", flipMiddle},
	"altered properties": {"*.sst", func(data []byte) []byte {
		data[len(data)-400] ^= 1
		return data
	}},
	"truncated table":  {"*.sst", func(data []byte) []byte { return data[:len(data)-1] }},
	"missing table":    {"*.sst", func([]byte) []byte { return nil }},
	"altered manifest": {"MANIFEST-*", flipMiddle},
	"missing manifest": {"MANIFEST-*", func([]byte) []byte { return nil }},
	"missing marker":   {"marker.manifest.*", func([]byte) []byte { return nil }},
}

func checkAdvice(t *testing.T, err error) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), "is damaged") || !strings.Contains(err.Error(), "ruche admin join") {
		t.Fatalf("the node gave %v", err)
	}
}

func TestAJoiningNodeGetsTheArchive(t *testing.T) {
	c := start(t, testcluster.Options{Nodes: 1})
	history, token := storeHistory(t, c)
	joiner := c.Join()
	joiner.Start()
	c.AwaitHealthy()
	if res := verify(t, c); !res.Agree || len(res.Replicas) != 2 {
		t.Fatalf("verify gave %v", res)
	}
	if tables := must(filepath.Glob(filepath.Join(joiner.Dir, checkpointFiles, "*.sst")))(t); len(tables) == 0 {
		t.Fatal("the new node has no checkpoint")
	}
	// Alone, and after a restart, it can answer only from the files that it was sent.
	must(c.Operator.RemoveNode(t.Context(), &api.RemoveNodeRequest{Node: c.Nodes[0].Name}))(t)
	c.Eventually("the first node to leave", func() bool { return joiner.Running.Servers() == 1 })
	if err := c.Nodes[0].Stop(); err != nil && !errors.Is(err, cluster.ErrRemoved) {
		t.Fatal(err)
	}
	stop(t, joiner)
	joiner.Start()
	history.Check(c.Connect(token, joiner))
	if size := metricsOf(t, joiner)["ruche_archive_bytes"]; size < 10*4096 {
		t.Errorf("ruche_archive_bytes is %v", size)
	}
}

func TestADamagedCheckpointIsFoundAtTheStartOrByVerify(t *testing.T) {
	t.Parallel()
	for name, test := range checkpointDamage {
		t.Run(name, func(t *testing.T) {
			c := start(t, testcluster.Options{Nodes: 1})
			node := c.Nodes[0]
			storeHistory(t, c)
			stop(t, node)
			damageFile(t, filepath.Join(node.Dir, checkpointFiles, test.file), test.damage)
			if err := node.TryStart(); err != nil {
				checkAdvice(t, err)
				return
			}
			if node.Running.CheckArchive() == nil {
				t.Error("the archive passed its check")
			}
			checkAdvice(t, node.Stop())
		})
	}
}

func TestVerifyStopsANodeWithDamagedHistoryAndItsReplacementHasItAll(t *testing.T) {
	c := start(t, testcluster.Options{Nodes: 3})
	history, token := storeHistory(t, c)
	victim := c.Others(c.Leader())[0]
	damageFile(t, filepath.Join(victim.Dir, checkpointFiles, "*.sst"), flipMiddle)
	res := verify(t, c)
	for _, replica := range res.Replicas {
		if res.Agree || (replica.Digest == "") != (replica.Node == victim.Name) {
			t.Fatalf("with %s damaged, verify gave %v", victim.Name, res)
		}
	}
	checkAdvice(t, victim.Stop())

	must(c.Operator.RemoveNode(t.Context(), &api.RemoveNodeRequest{Node: victim.Name}))(t)
	heir := c.Join()
	heir.Start()
	c.AwaitHealthy()
	if res := verify(t, c); !res.Agree || len(res.Replicas) != 3 {
		t.Fatalf("verify gave %v", res)
	}
	history.Check(c.Connect(token, heir))
}

func TestADamagedCheckpointStopsItsSenderAndIsNeverInstalled(t *testing.T) {
	t.Parallel()
	for name, test := range checkpointDamage {
		t.Run(name, func(t *testing.T) {
			c := start(t, testcluster.Options{Nodes: 1})
			sender := c.Nodes[0]
			storeHistory(t, c)
			joiner := c.Join()
			damageFile(t, filepath.Join(sender.Dir, checkpointFiles, test.file), test.damage)
			joiner.Start()
			c.Eventually("the sender to stop", func() bool {
				select {
				case <-sender.Running.Done():
					return true
				default:
					return false
				}
			})
			checkAdvice(t, sender.Stop())
			stop(t, joiner)
			if left := must(os.ReadDir(filepath.Join(joiner.Dir, "snapshots")))(t); len(left) > 0 {
				t.Errorf("the new node has %v", left)
			}
		})
	}
}

func TestAStartRemovesWhatACrashLeftOfOldArchives(t *testing.T) {
	c := start(t, testcluster.Options{Nodes: 1})
	node := c.Nodes[0]
	history, token := storeHistory(t, c)
	stop(t, node)
	latest := must(filepath.Glob(filepath.Join(node.Dir, "snapshots", "*")))(t)[0]
	// The first has the same index as the latest snapshot, and an earlier time.
	left := []string{
		latest[:strings.LastIndex(latest, "-")] + "-1", filepath.Join(node.Dir, "snapshots", "1-3-1"),
		filepath.Join(node.Dir, cluster.WorkFolder, "7"),
	}
	for _, folder := range left {
		if err := os.CopyFS(filepath.Join(folder, "archive"), os.DirFS(filepath.Join(latest, "archive"))); err != nil {
			t.Fatal(err)
		}
	}
	if keys := keysIn(t, must(cluster.ReadFolder(node.Dir))(t)); keys != 1 {
		t.Errorf("the stopped folder has %d keys", keys)
	}
	node.Start()
	for _, folder := range left {
		if _, err := os.Stat(folder); !os.IsNotExist(err) {
			t.Errorf("%s is still there: %v", folder, err)
		}
	}
	history.Check(c.Connect(token))
}

func TestHistoryRaisesAnAlarmNearItsQuota(t *testing.T) {
	c := start(t, testcluster.Options{Nodes: 1})
	storeHistory(t, c)
	used := must(c.Operator.ListSwarms(t.Context(), &api.ListSwarmsRequest{}))(t).Swarms[0].HistoryBytes
	for _, percent := range []uint64{89, 95, 50} {
		limit := used * 100 / percent
		must(c.Operator.SetLimits(t.Context(), &api.SetLimitsRequest{Limits: &api.Limits{HistoryBytes: limit}}))(t)
		alarm := fmt.Sprintf("swarm default has used %d%% of its quota for history", percent)
		if status := c.Status(); hasAlarm(status, alarm) != (percent >= 90) || percent < 90 && len(status.Alarms) > 0 {
			t.Errorf("at %d%%, the alarms are %q", percent, status.Alarms)
		}
		const series = "ruche_quota_%s_bytes quota=history swarm=default"
		metrics := metricsOf(t, c.Nodes[0])
		if metrics[fmt.Sprintf(series, "used")] != float64(used) || metrics[fmt.Sprintf(series, "limit")] != float64(limit) {
			t.Errorf("with %d of %d bytes used, the metrics are %v", used, limit, metrics)
		}
	}
}
