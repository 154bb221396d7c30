package admin

import (
	"bytes"
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/stdio"
)

func TestVerifyWaitsForAsLongAsACheckMoves(t *testing.T) {
	const index = 7
	wait := 3 * progressEvery
	checked := func(mebibytes uint64) *api.Replica {
		return &api.Replica{Node: "n2", Checking: true, CheckedBytes: mebibytes << 20, ArchiveBytes: 8 << 20}
	}
	done, down, stuck := &api.Replica{Node: "n2", Digest: "d"}, &api.Replica{Node: "n2"}, checked(1)
	for name, test := range map[string]struct {
		// answers are what n2 says to each call.
		answers []*api.Replica
		shown   string
	}{
		"a check that outlasts the wait": {
			[]*api.Replica{checked(1), checked(2), checked(3), checked(4), checked(5), done}, "5.0 MiB of 8.0 MiB checked\n",
		},
		"a check that hangs":    {[]*api.Replica{stuck, stuck, stuck, stuck}, "1.0 MiB of 8.0 MiB checked\n"},
		"a node that stops":     {[]*api.Replica{checked(1), down, down}, "1.0 MiB of 8.0 MiB checked\n"},
		"a node that is behind": {[]*api.Replica{down, done}, ""},
		"a node that is down":   {[]*api.Replica{down, down}, ""},
	} {
		synctest.Test(t, func(t *testing.T) {
			var notes bytes.Buffer
			calls := 0
			verify := func(_ context.Context, req *api.VerifyReplicasRequest) (*api.VerifyReplicasResponse, error) {
				if calls == len(test.answers) || calls > 0 && test.answers[0].Checking != (req.Index == index) {
					t.Fatalf("%s: call %d is %v", name, calls+1, req)
				}
				calls++
				time.Sleep(req.Wait.AsDuration())
				return &api.VerifyReplicasResponse{Index: index, Replicas: []*api.Replica{{Node: "n1", Digest: "d"}, test.answers[calls-1]}}, nil
			}
			_, err := awaitDigests(t.Context(), stdio.New(nil, &notes, &notes), verify, wait)
			if err != nil || calls != len(test.answers) || !bytes.HasSuffix(notes.Bytes(), []byte(test.shown)) {
				t.Errorf("%s: it gave %v after %d calls, and showed %q", name, err, calls, &notes)
			}
		})
	}
}
