package cli

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/stdio"
	"github.com/ruchehq/ruche/cmd/ruche/internal/contexts"
	"github.com/ruchehq/ruche/cmd/ruche/internal/repo/host"
	"github.com/ruchehq/ruche/tests/testcluster"
)

// badValues gives each flag a value that makes a command fail, and the words in the error that show that the flag was used.
var badValues = map[string]struct {
	value string
	signs []string
}{
	"config":          {"no-such-config.yaml", []string{"no-such-config"}},
	"as":              {"no-such-agent", []string{"no-such-agent", "only the operator"}},
	"token-file":      {"no-such-token", []string{"no-such-token"}},
	"endpoints":       {"no-such-endpoint", []string{"no-such-endpoint", "is not a URL"}},
	"ca":              {"no-such-ca", []string{"no-such-ca"}},
	"swarm":           {"no-such-swarm", []string{"no-such-swarm"}},
	"timeout":         {"0s", []string{"--timeout must be above 0", "deadline exceeded"}},
	"idempotency-key": {"used", []string{"KEY_REUSED"}},
	"lease":           {"999999", []string{"LEASE_EXPIRED"}},
	"fence":           {"999999", []string{"fence 999999"}},
}

// uses gives the arguments of the verbs that need some. DELIVERY stands for a task that alice holds.
var uses = map[string]string{
	"admin init": "--data-dir d --name n", "admin join": "x --data-dir d --name n", "admin restore": "x --data-dir d --name n",
	"admin operator-token": "--data-dir d", "serve": "--data-dir d", "admin remove": "n9", "admin backup": "b",
	"admin swarm remove": "x --confirm x", "admin limits": "--steps 9", "admin release": "1 --reason r",
	"agent update": "x --add-group g", "authority request": "read", "send": "alice --body b", "commit": "steps.json",
	"progress": "DELIVERY --fence 1", "finish": "DELIVERY --fence 1", "preempt": "DELIVERY", "cancel": "1", "requeue": "1",
	"purge": "--job j", "claim": "name:x", "work": "-- true", "lock": "name:x -- true", "put": "k v --parent 0",
	"delete": "k --parent 0", "conflict resolve": "1 --keep", "uai send": "packet.json --to alice", "setup": "claude",
	"workload validate": "workload.yaml", "workload plan": "workload.yaml", "workload apply": "workload.yaml",
	"workload init": "-", "submit": "steps.json", "mcp": "--client claude",
	"job set": "j --max-depth 2 --new", "queue set": "q --no-throttles", "throttle cool-down": "t --for 1s", "throttle reopen": "t",
	"schedule set": "s alice --cron @daily --body b", "step": "s --delivery DELIVERY --fence 1 -- true",
	"call": "alice --body b --delivery DELIVERY --fence 1", "ask": "alice q --delivery DELIVERY --fence 1",
	"gather": "--delivery DELIVERY --fence 1", "sleep": "s 1s --delivery DELIVERY --fence 1",
}

// checkedElsewhere are the flags whose effect no failure of the command shows.
var checkedElsewhere = map[string][]string{
	// The bridge connects at the first tool call. Package e2e runs it with these.
	"mcp": {"as", "token-file", "timeout"},
	// An empty list sends nothing. The verb shares its flags with "ruche call".
	"gather": {"fence"},
	// These look the job up first. They share their flags with "ruche job set".
	"job pause": {"idempotency-key"}, "job resume": {"idempotency-key"},
	// These bound a call that needs an invite, or a node's folder.
	"admin join": {"timeout"}, "admin operator-token": {"timeout"},
}

// aboutTheCluster must refuse --swarm. The cluster would refuse a missing swarm for them too, and ignore any other.
var aboutTheCluster = []string{
	"admin invite", "admin status", "admin remove", "admin transfer", "admin upgrade", "admin backup", "admin admit-tokens",
	"admin verify", "admin swarm create", "admin swarm list", "admin swarm remove", "check",
}

const packet = `{"uai_version": "1.0", "profile": "p", "message_id": "m", "source": {}, "target": {}, "trust": {}, "provenance": {},
"conversation": {"correlation_id": "c"}, "delivery": {"idempotency_key": "k", "fallback_directive": "stop"}, "integrity": {}, "body": {}}`

// ruche runs a command line in this process, and returns all that it printed, with its error.
func ruche(t *testing.T, args ...string) string {
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	var printed strings.Builder
	a := session.New(stdio.New(strings.NewReader(""), &printed, &printed))
	root := newRoot(a)
	root.SetArgs(args)
	if err := root.ExecuteContext(ctx); err != nil {
		printed.WriteString(err.Error())
	}
	return printed.String()
}

// prepareShell gives the test a home, a cluster with the agent alice, and a repository with a staged file. It returns alice's task.
func prepareShell(t *testing.T) (delivery string) {
	cluster, home := testcluster.Start(t, testcluster.Options{Nodes: 1}), t.TempDir()
	for _, variable := range os.Environ() {
		name, _, _ := strings.Cut(variable, "=")
		if slices.ContainsFunc([]string{"RUCHE_", "GIT_", "CLAUDE_"}, func(prefix string) bool { return strings.HasPrefix(name, prefix) }) {
			// Setenv restores it after the test.
			t.Setenv(name, "")
			os.Unsetenv(name)
		}
	}
	for host.ReadEnvironment(false).Marker != "" {
		t.Setenv(host.ReadEnvironment(false).Marker, "")
	}
	t.Chdir(home)
	t.Setenv("HOME", home)
	t.Setenv("XDG_DATA_HOME", home)
	t.Setenv("RUCHE_CONTEXT", filepath.Join(home, "context.json"))
	id := cluster.Status().Header.ClusterId
	for _, err := range []error{
		contexts.Update("context.json", func(known *contexts.Context) {
			known.Current = id
			known.Ensure(id).Endpoints, known.Ensure(id).OperatorToken = []string{cluster.Nodes[0].URL}, cluster.OperatorToken
		}),
		os.WriteFile("packet.json", []byte(packet), 0o600),
		os.WriteFile("steps.json", []byte(`[{"put": {"key": "k", "parent": 0}}]`), 0o600),
		exec.Command("git", "init").Run(), exec.Command("git", "add", "steps.json").Run(),
	} {
		if err != nil {
			t.Fatal(err)
		}
	}
	ruche(t, "workload", "init")
	ruche(t, "agent", "add", "alice")
	ruche(t, "put", "first", "v", "--parent", "0", "--idempotency-key", "used")
	ruche(t, "put", "second", "v", "--parent", "0", "--idempotency-key", "used", "--as", "alice")
	ruche(t, "send", "alice", "--work", "--body", "b")
	return strings.Fields(ruche(t, "take", "--as", "alice"))[1]
}

// verbsOf returns the commands that do something, by their path.
func verbsOf(cmd *cobra.Command) map[string]*cobra.Command {
	verbs := map[string]*cobra.Command{}
	for _, sub := range cmd.Commands() {
		isFamily := sub.HasSubCommands() && !sub.HasAvailableLocalFlags()
		if sub.Runnable() && !isFamily && !sub.Hidden {
			verbs[strings.TrimPrefix(sub.CommandPath(), "ruche ")] = sub
		}
		for path, verb := range verbsOf(sub) {
			verbs[path] = verb
		}
	}
	return verbs
}

// useOf returns a verb's arguments: those in uses, or else a 1 for each that it requires.
func useOf(path string, verb *cobra.Command, delivery string) []string {
	if use, ok := uses[path]; ok {
		return strings.Fields(strings.ReplaceAll(use, "DELIVERY", delivery))
	}
	var args []string
	for _, placeholder := range strings.Fields(verb.Use)[1:] {
		if placeholder[0] != '[' {
			args = append(args, "1")
		}
	}
	return args
}

func TestEveryVerbUsesOrRefusesEveryCommonFlag(t *testing.T) {
	delivery := prepareShell(t)
	root := testRoot()
	root.PersistentFlags().VisitAll(func(flag *pflag.Flag) {
		// Every command's errors are JSON with --json.
		if _, ok := badValues[flag.Name]; !ok && flag.Name != "json" {
			t.Errorf("the global flag --%s has no entry in badValues", flag.Name)
		}
	})
	for path, verb := range verbsOf(root) {
		use := useOf(path, verb, delivery)
		dash := slices.Index(append(use, "--"), "--")
		for flag, bad := range badValues {
			if verb.Flag(flag) == nil || slices.Contains(checkedElsewhere[path], flag) {
				continue
			}
			if flag == "swarm" {
				// Some verbs create it.
				bad.value += "-" + strings.ReplaceAll(path, " ", "-")
			}
			run := func(more ...string) string {
				return ruche(t, slices.Concat(strings.Fields(path), use[:dash], []string{"--" + flag, bad.value}, more, use[dash:])...)
			}
			if path == "enrol" {
				t.Setenv("RUCHE_ENROLMENT_TOKEN", newEnrolment(t))
			}
			printed := run()
			os.Unsetenv("RUCHE_ENROLMENT_TOKEN")
			if strings.Contains(printed, "only an agent") {
				printed = run("--as", "alice")
			}
			signs := []string{"--" + flag + " has no effect"}
			if flag != "swarm" || !slices.Contains(aboutTheCluster, path) {
				signs = append(signs, bad.signs...)
			}
			if !slices.ContainsFunc(signs, func(sign string) bool { return strings.Contains(printed, sign) }) {
				t.Errorf("ruche %s ignored --%s %s: %s", path, flag, bad.value, printed)
			}
		}
	}
}

func newEnrolment(t *testing.T) string {
	return strings.Fields(ruche(t, "enrolment", "create", "w-"))[0]
}

func TestAFlagIsRefusedInTheUseWhereItHasNoEffect(t *testing.T) {
	prepareShell(t)
	for line, want := range map[string]string{
		"admin backup b --data-dir d --endpoints x:1": "--endpoints has no effect with --data-dir",
		"put k v --parent 0 --offline --timeout 1s":   "--timeout has no effect with --offline",
		"context export e --no-token --token-file t":  "--token-file has no effect with --no-token",
		"sync --swarm default":                        "--swarm has no effect for the operator",
		"workload export --force":                     "--force has no effect without a FILE",
		"cancel 1 --sender alice":                     "--sender has no effect without --job",
		"send alice --body b --idempotency-key=":      "--idempotency-key is empty",
		"send alice --body b --work --max-attempts 0": "above 0",
		"enrolment create w- --count 0":               "above 0",
	} {
		if got := ruche(t, strings.Fields(line)...); !strings.Contains(got, want) {
			t.Errorf("ruche %s: got %q, want %q", line, got, want)
		}
	}
}

func TestASuggestionCarriesOnlyTheFlagsThatItsCommandTakes(t *testing.T) {
	a := session.New(&stdio.Streams{})
	newRoot(a)
	a.Typed = map[string]string{"swarm": "s", "as": "ann", "endpoints": "e"}
	if got := a.Suggest("describe"); got != "ruche describe --endpoints e" {
		t.Errorf("got %q", got)
	}
}
