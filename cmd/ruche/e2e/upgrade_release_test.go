//go:build system && unix

package e2e

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// lastRelease is the commit whose clusters and clients this build must work with. It has feature level 1.
const lastRelease = "7661cba"

// release is the programs of the last release.
type release struct {
	// program is testdata/upgrade, compiled against that release's Go client.
	ruche, program string
}

// buildLastRelease takes the source from the repository's history.
func buildLastRelease(t *testing.T) release {
	export := exec.Command("git", "archive", lastRelease)
	export.Dir = "../../.."
	var complaint bytes.Buffer
	export.Stderr = &complaint
	archive, err := export.Output()
	if err != nil {
		stop := t.Skipf
		if os.Getenv("CI") == "true" {
			stop = t.Fatalf
		}
		stop("this needs git, and a clone whose history has commit %s: %v: %s", lastRelease, err, &complaint)
	}

	source, bin := t.TempDir(), t.TempDir()
	runInSource := func(cmd *exec.Cmd) {
		cmd.Dir = source
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%v: %v\n%s", cmd.Args, err, out)
		}
	}
	unpack := exec.Command("tar", "-xf", "-")
	unpack.Stdin = bytes.NewReader(archive)
	runInSource(unpack)
	if err := os.CopyFS(filepath.Join(source, "cmd", "upgrade"), os.DirFS("testdata/upgrade")); err != nil {
		t.Fatal(err)
	}
	// With -trimpath, the build cache serves this source from whichever folder it is in.
	runInSource(exec.Command("go", "build", "-buildvcs=false", "-trimpath", "-o", bin, "./cmd/ruche", "./cmd/upgrade"))
	return release{ruche: filepath.Join(bin, "ruche"), program: filepath.Join(bin, "upgrade")}
}
