package quietlog

import (
	"bytes"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"
)

func TestARepeatedMessageIsLoggedOnlyNowAndThen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out bytes.Buffer
		log := New(hclog.New(&hclog.LoggerOptions{Output: &out}))
		for range 2 * window / time.Second {
			log.Warn("restarting election")
			log.Error("failed to heartbeat to")
			time.Sleep(time.Second)
		}
		log.Error("something new")
		if text := out.String(); strings.Count(text, "\n") != 2*burst+1 || !strings.Contains(text, "something new") {
			t.Errorf("the log is:\n%s", text)
		}
	})
}
