//go:build system && unix

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/ruchehq/ruche/api"
)

func TestLogsHaveNoGapOrRepeatWhenTheCoordinatorIsKilled(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	u := c.newUser(t)
	message := u.submit(&api.SendRequest{})
	task := fmt.Sprint(u.delivery(message).Id)
	follower := c.start("logs", "-f", task, "--timeout", "1m")
	u.work(`n=0; until [ -e go ]; do echo "line $((n+=1)) é" >&2; sleep 0.01; done; printf %s $n`, "--ttl", "2m")
	awaitMore := func() {
		seen := len(follower.stdout())
		eventually(t, "more lines are followed", func() bool { return len(follower.stdout()) > seen+300 })
	}
	for range 2 {
		awaitMore()
		leader, _, _ := c.leader()
		leader.kill()
		awaitMore()
		c.serve(leader)
		c.awaitHealthy()
	}
	u.letGo()
	follower.exits(0, "")

	d := u.ends(message, completed, "")
	var want strings.Builder
	for n := 1; n <= must(strconv.Atoi(d.Result))(t); n++ {
		fmt.Fprintf(&want, "line %d é\n", n)
	}
	if got := follower.stdout(); got != want.String() || d.Attempt != 1 {
		t.Errorf("attempt %d wrote %s lines, and the follower printed:\n%s", d.Attempt, d.Result, got)
	}

	for _, n := range c.nodes {
		n.kill()
	}
	for _, n := range c.nodes {
		c.serve(n)
	}
	later := c.start("logs", task, "--timeout", "1m")
	later.exits(0, "")
	if got := later.stdout(); got != want.String() {
		t.Errorf("after a restart, the output has %d bytes, want %d", len(got), want.Len())
	}
}

func TestAKilledWorkerLeavesNoAttachmentOnDisk(t *testing.T) {
	t.Parallel()
	u := newLoneNode(t).newUser(t)
	upload := must(u.Upload(t.Context(), "secret", strings.NewReader("text")))(t)
	u.submit(&api.SendRequest{Attachments: []*api.Attachment{upload.Attachment}})
	worker := u.work(`head -c 3000000 /dev/zero; cp "$RUCHE_ATTACHMENTS_DIR/secret" new; mv new copy; ` + until("go"))
	u.awaitFile("copy")
	if got := must(os.ReadFile(filepath.Join(u.home, "copy")))(t); string(got) != "text" {
		t.Errorf("the program read %q", got)
	}
	worker.kill()
	eventually(t, "its files are gone", func() bool { return len(must(filepath.Glob(filepath.Join(u.home, "ruche-*")))(t)) == 0 })
}
