package boottime

import (
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"
)

// A time namespace sets the boot clock ahead of the monotonic and wall clocks, as a long suspend would.
func TestTheClockIsTheKernelsBootClock(t *testing.T) {
	const century = 100 * 365 * 24 * time.Hour
	if os.Getenv("IN_TIME_NAMESPACE") != "" {
		if now := Now(); now < Time(century) {
			t.Fatalf("the clock reads %v", time.Duration(now))
		}
		return
	}
	unshare := []string{"--time", "--boottime", "3153600000", "--fork"}
	if out, err := exec.Command("unshare", append(unshare, "true")...).CombinedOutput(); err != nil {
		t.Skipf("cannot make a time namespace: %v %s", err, out)
	}
	inside := exec.Command("unshare", append(unshare, os.Args[0], "-test.v", "-test.run", t.Name())...)
	inside.Env = append(os.Environ(), "IN_TIME_NAMESPACE=1")
	if out, err := inside.CombinedOutput(); err != nil || !strings.Contains(string(out), "--- PASS") {
		t.Errorf("%v: %s", err, out)
	}
}
