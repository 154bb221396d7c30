//go:build unix

// Package e2e tests the ruche binary as a user runs it: real processes, real
// signals, real disks. It holds only tests, and reaches a cluster only through
// the command line, the public client and plain HTTP.
package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	// The test cache cannot see what "go build" reads. With this, a change to the product reruns the tests.
	_ "github.com/ruchehq/ruche/cmd/ruche/internal/cli"
)

// binary is the path of the ruche under test.
var binary string

func TestMain(m *testing.M) {
	run := func() error { return buildAndRun(m) }
	if role := os.Getenv(roleVariable); role != "" {
		run = func() error { return play(role) }
	}
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func buildAndRun(m *testing.M) error {
	dir, err := os.MkdirTemp("", "ruche-e2e-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	binary = filepath.Join(dir, "ruche")
	if out, err := exec.Command("go", "build", "-buildvcs=false", "-o", binary, "..").CombinedOutput(); err != nil {
		return fmt.Errorf("build ruche: %w\n%s", err, out)
	}
	m.Run()
	return nil
}
