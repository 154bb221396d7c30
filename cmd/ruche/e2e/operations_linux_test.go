//go:build system

package e2e

import (
	"encoding/json"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// drill follows the operations manual, section by section, and brings on the faults that it speaks of.
type drill struct {
	*site
	sections map[string][]typed
	// defined holds the shell functions that earlier sections made.
	defined []typed
	load    *process
}

func TestTheOperationsManualTakesAClusterThroughItsLife(t *testing.T) {
	d := &drill{site: newSite(t, "m1", "m2", "m3", "m4", "m5"), sections: map[string][]typed{}}
	for _, section := range strings.Split(string(must(os.ReadFile("../../../docs/operations.md"))(t)), "\n## ") {
		if title, _, _ := strings.Cut(section, "\n"); len(readTyped(section)) > 0 {
			d.sections[title] = readTyped(section)
		}
	}
	d.follow("Building a cluster")
	d.startLoad()

	// The disk goes from under the coordinator.
	d.desk("ruche admin transfer n3")
	d.on("m3", `kill -9 "$(cat "$MACHINE/service.pid")"; find /var/lib/ruche -mindepth 1 -delete; rm "$MACHINE/service.pid"`)
	d.followUnderLoad("Replacing a node")
	d.followUnderLoad("Growing")
	d.followUnderLoad("Restarting and upgrading")
	for _, machine := range []string{"m1", "m2", "m3", "m4", "m5"} {
		if exits := d.file(machine, "exits"); !strings.HasSuffix("\n"+exits, "\n0\n") {
			t.Errorf("the node on %s exited with %q", machine, exits)
		}
	}
	d.followUnderLoad("Shrinking")
	d.followUnderLoad("Replacing the CA")
	d.followUnderLoad("Setting limits")
	d.followUnderLoad("Removing things")
	backedUp := d.acknowledged()
	d.followUnderLoad("Backing up")
	d.checkKeys(d.acknowledged())
	d.awaitWrites()

	d.machines["m1"].kill()
	d.machines["m2"].kill()
	d.follow("After a lost quorum")
	d.load.kill()
	var backup struct{ Keys int }
	if err := json.Unmarshal([]byte(d.desk("ruche admin backup verify last.backup --json")), &backup); err != nil {
		t.Fatal(err)
	}
	if restored := d.checkKeys(backedUp); restored != backup.Keys {
		t.Errorf("the backup has %d keys, and the restored cluster %d", backup.Keys, restored)
	}
	lease, _, _ := strings.Cut(strings.TrimPrefix(d.load.stdout(), "lease "), "\n")
	if said := d.desk("ruche put late x --parent 0 --token-file alice.token --lease " + lease + " 2>&1 || true"); !strings.Contains(said, "LEASE_EXPIRED") {
		t.Errorf("a write under the old cluster's lease gave: %s", said)
	}
	d.desk("ruche admin verify")
	t.Logf("%d writes were acknowledged, %d of them before the online backup; %d were restored", len(d.acknowledged()), len(backedUp), backup.Keys)

	if len(d.sections) > 0 {
		t.Errorf("these sections were not followed: %v", d.sections)
	}
	for machine := range d.machines {
		checkLog(t, d.file(machine, "log"))
	}
}

var definition = regexp.MustCompile(`^\w+\(\) {`)

func (d *drill) follow(title string) {
	d.t.Helper()
	commands := slices.Concat(d.defined, d.sections[title])
	if d.defined = nil; len(d.sections[title]) == 0 {
		d.t.Fatalf("the manual has no commands for %q", title)
	}
	delete(d.sections, title)
	for i, output := range d.typeIn(d.atDesk("bash"), commands) {
		if commands[i].check(d.t, output); definition.MatchString(commands[i].command) {
			d.defined = append(d.defined, commands[i])
		}
	}
	if d.t.Failed() {
		d.t.FailNow()
	}
}

// startLoad gives the client one endpoint, so it must learn the others.
func (d *drill) startLoad() {
	cmd := d.atDesk(must(os.Executable())(d.t))
	cmd.Env = append(cmd.Env, roleVariable+"="+loadRole, "RUCHE_ENDPOINTS=m1:7420",
		"RUCHE_TOKEN="+d.file(".", "alice.token"), "RUCHE_CA=m1/lib/ruche/ca.pem")
	d.load = d.launch(cmd)
	d.awaitWrites()
}

func (d *drill) followUnderLoad(title string) {
	d.t.Helper()
	d.follow(title)
	d.awaitWrites()
}

// awaitWrites shows that the lease still lives, since each write names it.
func (d *drill) awaitWrites() {
	d.t.Helper()
	before := len(d.acknowledged())
	eventually(d.t, "the load has written more", func() bool {
		if !d.load.running() {
			d.t.Fatalf("the load failed: %s", d.load.stderr())
		}
		return len(d.acknowledged()) > before+10*loadWriters
	})
}

var loadKey = regexp.MustCompile(`(?m)^(load/.*)\n`)

func (d *drill) acknowledged() []string { return acknowledgedBy(d.load) }

func acknowledgedBy(load *process) (keys []string) {
	for _, match := range loadKey.FindAllStringSubmatch(load.stdout(), -1) {
		keys = append(keys, match[1])
	}
	return keys
}

// checkKeys returns how many keys the current cluster has.
func (d *drill) checkKeys(want []string) int {
	d.t.Helper()
	return checkLoadKeys(d.t, d.desk("ruche keys --values --json"), want)
}

// checkLoadKeys returns how many keys a listing has.
func checkLoadKeys(t *testing.T, listing string, want []string) int {
	t.Helper()
	var listed struct{ Entries []struct{ Key, Value string } }
	if err := json.Unmarshal([]byte(listing), &listed); err != nil {
		t.Fatal(err)
	}
	values := map[string]string{}
	for _, entry := range listed.Entries {
		values[entry.Key] = entry.Value
	}
	for _, key := range want {
		if values[key] != key {
			t.Fatalf("%s was acknowledged, and is now %q", key, values[key])
		}
	}
	return len(values)
}

var secretInLog = regexp.MustCompile(`ruche_\w{20}|PRIVATE KEY`)

func checkLog(t *testing.T, log string) {
	t.Helper()
	for line := range strings.Lines(log) {
		// The shell reports a process that was killed.
		if line != "Killed\n" && !json.Valid([]byte(line)) || secretInLog.MatchString(line) {
			t.Errorf("this is not JSON, or holds a secret: %s", line)
		}
	}
}
