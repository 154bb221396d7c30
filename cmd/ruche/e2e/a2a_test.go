//go:build system && unix

package e2e

import "testing"

func TestTheOfficialA2AClient(t *testing.T) {
	newCluster(t).runScript("a2a.test.js", 5*patience)
}
