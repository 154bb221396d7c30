package client_test

import (
	"bytes"
	"strings"
	"testing"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/fsm"
	"github.com/ruchehq/ruche/tests/testcluster"
)

// keysInBackup returns how many a backup holds.
func keysInBackup(t *testing.T, c *client.Client, req *api.BackupRequest) (int, error) {
	var file bytes.Buffer
	for piece, err := range c.Backup(t.Context(), req) {
		if err != nil {
			return 0, err
		}
		file.Write(piece.Data)
	}
	state, err := fsm.Restore(&file, nil)
	check(t, err)
	_, _, keys := state.Counts()
	return keys, nil
}

func TestABackupFromAFollowerHoldsEveryAcknowledgedWrite(t *testing.T) {
	t.Parallel()
	cluster := testcluster.Start(t, testcluster.Options{Nodes: 2})
	follower := cluster.Others(cluster.Leader())[0]
	viaFollower := cluster.Connect(cluster.OperatorToken, follower)
	for i, key := range []string{"a", "b", "c"} {
		req := create(key)
		req.Value = strings.Repeat(key, 700<<10)
		_, err := cluster.Operator.Put(t.Context(), req)
		check(t, err)
		if keys, err := keysInBackup(t, viaFollower, nil); err != nil || keys != i+1 {
			t.Fatalf("after %d writes, the backup has %d: %v", i+1, keys, err)
		}
	}
	if _, err := keysInBackup(t, cluster.Connect(cluster.AddAgent("alice")), nil); api.ReasonOf(err) != api.ReasonForbidden {
		t.Errorf("an agent got %v", err)
	}

	check(t, cluster.Others(follower)[0].Stop())
	config := cluster.Config(cluster.OperatorToken, follower)
	config.Timeout = 1
	if _, err := keysInBackup(t, cluster.ConnectWith(config), nil); api.ReasonOf(err) != api.ReasonNoCoordinator {
		t.Errorf("without a quorum: %v", err)
	}
	if keys, err := keysInBackup(t, viaFollower, &api.BackupRequest{Stale: true}); err != nil || keys != 3 {
		t.Errorf("the stale backup has %d keys: %v", keys, err)
	}
}
