//go:build system && unix

// Package e2e tests the ruche binary as a user runs it: real processes, real
// signals, real disks. It holds only tests, and reaches a cluster only through
// the command line, the public client and plain HTTP.
package e2e

import (
	"fmt"
	"os"
	"testing"

	"github.com/ruchehq/ruche/cmd/ruche/internal/repo/host"
	"github.com/ruchehq/ruche/tests/testbinary"
)

// binary is the path of the ruche under test.
var binary string

func TestMain(m *testing.M) {
	if role := os.Getenv(roleVariable); role != "" {
		if err := play(role); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	// A coding agent may be running the tests, and ruche must not take their commands for its model's.
	for host.ReadEnvironment(false).Marker != "" {
		os.Unsetenv(host.ReadEnvironment(false).Marker)
	}
	// No client may reach for a test's nodes through the developer's proxy.
	_, _ = os.Unsetenv("HTTPS_PROXY"), os.Unsetenv("https_proxy")
	testbinary.Use(func(path string) {
		binary = path
		m.Run()
	})
}
