//go:build system

package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ruchehq/ruche/cmd/ruche-faults/internal/trial"
	"github.com/ruchehq/ruche/cmd/ruche-faults/internal/workload"
	"github.com/ruchehq/ruche/tests/testbinary"
)

// asProgram makes the test binary act as ruche-faults.
const asProgram = "RUCHE_FAULTS_MAIN"

var binary string

func TestMain(m *testing.M) {
	if os.Getenv(asProgram)+os.Getenv(workload.WorkerVariable) != "" {
		main()
		return
	}
	testbinary.Use(func(path string) {
		binary = path
		m.Run()
	})
}

func runProgram(t *testing.T, args ...string) (printed summary, said string, code int) {
	var stderr bytes.Buffer
	cmd := exec.Command(os.Args[0], append([]string{"--binary", binary, "--json", "--out", t.TempDir()}, args...)...)
	cmd.Env, cmd.Stderr = append(os.Environ(), asProgram+"=1"), &stderr
	out, err := cmd.Output()
	if _, exited := errors.AsType[*exec.ExitError](err); err != nil && !exited || len(out) > 0 && json.Unmarshal(out, &printed) != nil {
		t.Fatalf("%v: %s%s", err, out, &stderr)
	}
	return printed, stderr.String(), cmd.ProcessState.ExitCode()
}

func TestASeededRunIsValidAndEachCheckDetectsACorruptedHistory(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "run")
	result, err := trial.Run(t.Context(), trial.Options{Binary: binary, Nodes: 3, Seed: 3, Duration: 15 * time.Second, Dir: dir})
	if err != nil {
		t.Fatal(err)
	}
	for _, failed := range result.Failed() {
		t.Errorf("%s: %s %q", failed.Name, failed.Unfinished, failed.Violations)
	}
	if t.Failed() {
		logs, _ := filepath.Glob(filepath.Join(dir, "*.log"))
		for _, path := range logs {
			log, _ := os.ReadFile(path)
			t.Logf("%s:\n%s", filepath.Base(path), log)
		}
		return
	}
	if result.ArchiveStarts == 0 {
		t.Error("no node started from a checkpoint, so the run did not test the archive")
	}
	page, err := os.ReadFile(filepath.Join(dir, "report.html"))
	if err != nil || !bytes.Contains(page, []byte(result.History.Windows[0].Fault)) || bytes.Contains(page, []byte("ZgotmplZ")) {
		t.Errorf("the report lacks the faults, or has a value that was not drawn: %v", err)
	}
	checkCorruptionsAreDetected(t, result.History)
}

func TestPowerCutsAndKernelPartitionsLoseNothing(t *testing.T) {
	if exec.Command("unshare", "--net", "--mount", "sh", "-ec", "type nft mkfs.ext4 ip; losetup --find").Run() != nil {
		t.Skip("this needs root, loop devices and nftables")
	}
	printed, said, code := runProgram(t, "--seed", "1", "--duration", "10s", "--disks", "--namespaces", "--faults", "power,isolate")
	if code != 0 || !printed.Valid || printed.Runs[0].ByFault["power"] == 0 {
		t.Errorf("it exited with %d: %s", code, said)
	}
}

func TestNodesFromAManifestStayOneClusterThroughWipes(t *testing.T) {
	printed, said, code := runProgram(t, "--seed", "1", "--duration", "4s", "--manifest", "--faults", "strand")
	if len(printed.Runs) == 0 || printed.Runs[0].ByFault["strand"] == 0 {
		t.Fatalf("it exited with %d: %s", code, said)
	}
	for _, c := range printed.Runs[0].Checks {
		// The cluster is down for most of so short a run, so a slow machine may do too little work after the fault.
		if !c.Passed() && c.Name != "progress" || c.Name == "clusters" && c.Checked == 0 {
			t.Errorf("%s looked at %d things: %s", c.Name, c.Checked, said)
		}
	}
}

func TestARunThatMeansNothingFailsAndKeepsItsEvidence(t *testing.T) {
	printed, said, code := runProgram(t, "--seed", "7", "--duration", "1ms")
	if code != exitInvalid || printed.Valid || !strings.Contains(said, "no fault was injected") {
		t.Fatalf("it exited with %d: %s", code, said)
	}
	kept, _ := os.ReadDir(printed.Runs[0].Dir)
	for _, name := range []string{"history.jsonl", "n1.log", "report.html", "result.json"} {
		if !slices.ContainsFunc(kept, func(file os.DirEntry) bool { return file.Name() == name }) {
			t.Errorf("%s was not kept", name)
		}
	}
}

func TestARunThatCannotBeMadeSaysWhy(t *testing.T) {
	for args, want := range map[string]string{
		"--nodes 4": "choose 3 or 5", "--faults plague": "no fault", "--binary absent": "not a ruche", "--faults clock": "needs a test build",
	} {
		if _, said, code := runProgram(t, strings.Fields(args)...); code != exitNoRun || !strings.Contains(said, want) {
			t.Errorf("%s exited with %d: %s", args, code, said)
		}
	}
}
