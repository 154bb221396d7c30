//go:build system

package fsm

import "testing"

func TestSystemProperties(t *testing.T) {
	// With fewer, any change to the recipes is likely to leave some operation without a success.
	defaultFlag(t, "rapid.checks", "250")
	succeeded := runHistories(t)
	t.Log("successes:", succeeded)
	for name := range operations {
		if succeeded[name] == 0 && !t.Failed() {
			t.Errorf("%s never succeeded, so its recipe tests little", name)
		}
	}
}

func TestSystemTreeHistories(t *testing.T) {
	const seeds = 60
	succeeded := runTreeHistories(t, seeds)
	t.Log("successes:", succeeded)
	for _, name := range []string{"Send", "Take", "Finish", "Progress", "Commit", "Cancel", "Requeue", "SetJob", "an occurrence"} {
		if succeeded[name] < seeds {
			t.Errorf("%s succeeded %d times, so its recipes test little", name, succeeded[name])
		}
	}
}

func TestSystemArchiveHistories(t *testing.T) {
	const seeds = 40
	succeeded := runArchiveHistories(t, seeds)
	t.Log("successes:", succeeded)
	for _, name := range []string{"Send", "Finish", "AppendOutput", "UploadAttachment", "Put", "Purge", "Requeue", "a search with matches"} {
		if succeeded[name] < seeds {
			t.Errorf("%s succeeded %d times, so its recipes test little", name, succeeded[name])
		}
	}
}
