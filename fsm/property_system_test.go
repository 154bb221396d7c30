//go:build system

package fsm

import "testing"

func TestSystemProperties(t *testing.T) {
	succeeded := runHistories(t)
	t.Log("successes:", succeeded)
	for name := range operations {
		if succeeded[name] == 0 && !t.Failed() {
			t.Errorf("%s never succeeded, so its recipe tests little", name)
		}
	}
}
