// Package testbinary gives the system tests the ruche binary that they run. The product may not import it.
package testbinary

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// Use calls run with the path of the binary, which it takes from RUCHE_BINARY, as make test-system sets it.
// Without that variable it builds one for the length of the call. If it cannot, it ends the process.
func Use(run func(path string)) {
	if path := os.Getenv("RUCHE_BINARY"); path != "" {
		run(path)
		return
	}
	if err := buildAndRun(run); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func buildAndRun(run func(path string)) error {
	dir, err := os.MkdirTemp("", "ruche-binary-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "ruche")
	out, err := exec.Command("go", "build", "-buildvcs=false", "-o", path, "github.com/ruchehq/ruche/cmd/ruche").CombinedOutput()
	if err != nil {
		return fmt.Errorf("build ruche: %w\n%s", err, out)
	}
	run(path)
	return nil
}
