package service

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// awkward has whatever systemd, a shell or XML would take for syntax.
const awkward = `a b %h 100% $HOME ${USER} $$ "q" 'r' \n \ ; # <x> &amp; ]]> = é\`

func install(t *testing.T, open func() (*Manager, error)) (*Manager, Definition) {
	home := t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("XDG_CONFIG_HOME", home)
	m, err := open()
	if err != nil {
		t.Fatal(err)
	}
	d := Definition{Program: "/opt/" + awkward + "/ruche", DataDir: "/data/" + awkward}
	if err := m.Write(d); err != nil {
		t.Fatal(err)
	}
	return m, d
}

func need(t *testing.T, tool string) {
	if _, err := exec.LookPath(tool); err != nil {
		t.Skip("needs", tool)
	}
}

func TestADefinitionReadsBackAndAnotherFileIsRefused(t *testing.T) {
	for _, open := range []func() (*Manager, error){openSystemd, openLaunchd} {
		m, want := install(t, open)
		written := string(m.encode(want))
		for text, isOurs := range map[string]bool{
			written: true, "\uFEFF" + strings.ReplaceAll(written, "\n", "\r\n"): true,
			"": false, "[Service]\nExecStart=/usr/bin/ruche serve\n": false, strings.Replace(written, "--data-dir", "--config", 1): false,
		} {
			if err := os.WriteFile(m.Path, []byte(text), 0o600); err != nil {
				t.Fatal(err)
			}
			if got, err := m.Installed(); isOurs != (err == nil) || isOurs != (got == want) {
				t.Errorf("got %q, %v from:\n%s", got, err, text)
			}
		}
	}
}

func TestAPathThatNoDefinitionCanHoldIsRefused(t *testing.T) {
	for path, fits := range map[string]bool{awkward: true, "a\nb": false, "a\tb": false, "a\xffb": false, "a\uFFFFb": false} {
		for _, d := range []Definition{{Program: path}, {DataDir: path}} {
			if err := d.Check(); fits != (err == nil) {
				t.Errorf("%q gave %v", d, err)
			}
		}
	}
}

func TestTheUnitSuitsSystemdAndItsPathsStayText(t *testing.T) {
	need(t, "systemd-analyze")
	m, d := install(t, openSystemd)
	verify := func(level string) string {
		cmd := exec.Command("systemd-analyze", "--user", "verify", m.Path)
		cmd.Env = append(os.Environ(), "XDG_RUNTIME_DIR="+t.TempDir(), "SYSTEMD_LOG_LEVEL="+level)
		out, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("%v: %s", err, out)
		}
		return string(out)
	}
	// A misspelt setting is only a warning.
	if warnings := verify("info"); strings.Contains(warnings, unitName) {
		t.Error(warnings)
	}
	// At this level it prints the command, quoted for a shell. It turns $$ into $ only when it runs the command.
	line := field(verify("debug"), "Command Line: ")
	out, err := exec.Command("sh", "-c", `printf '%s\n' `+line).Output()
	got := strings.Split(strings.TrimSuffix(string(out), "\n"), "\n")
	var want []string
	for _, word := range append([]string{"/bin/sh", "-c", `exec "$0" "$@"`}, d.command()...) {
		want = append(want, strings.ReplaceAll(word, "$", "$$"))
	}
	if err != nil || !slices.Equal(got, want) {
		t.Errorf("systemd read %s\ngot %q, %v\nwant %q", line, got, err, want)
	}
}

func TestAPlistParserReadsThePathsAsText(t *testing.T) {
	need(t, "python3")
	m, d := install(t, openLaunchd)
	const toJSON = "import json, plistlib, sys; json.dump(plistlib.load(open(sys.argv[1], 'rb')), sys.stdout)"
	out, err := exec.Command("python3", "-c", toJSON, m.Path).Output()
	if err != nil {
		t.Fatal(err)
	}
	var got struct {
		Label, StandardErrorPath string
		ProgramArguments         []string
		RunAtLoad                bool
		KeepAlive                map[string]bool
	}
	if err := json.Unmarshal(out, &got); err != nil {
		t.Fatal(err)
	}
	restartsOnSuccess, restarts := got.KeepAlive["SuccessfulExit"]
	if got.Label+".plist" != filepath.Base(m.Path) || !slices.Equal(got.ProgramArguments, d.command()) ||
		filepath.Dir(got.StandardErrorPath) != d.DataDir || !got.RunAtLoad || !restarts || restartsOnSuccess {
		t.Errorf("got %s", out)
	}
}

// fakeLaunchctl logs its changes. As launchd may, it reports an error from bootout and stops the service a moment later.
const fakeLaunchctl = `#!/bin/sh
cd "$HOME"
case $1 in
print)
	if [ -e no-session ]; then echo 'Could not find domain' >&2; exit 112; fi
	[ -e loaded ] || exit 113
	if [ -e stopping ]; then rm loaded stopping; fi
	printf '%s = {\n\tstate = running\n\tpid = 42\n\tendpoint = {\n\t\tstate = active\n\t}\n}\n' "$2" ;;
bootstrap) [ ! -e loaded ] && touch loaded && echo "$@" >>calls ;;
bootout) touch stopping; echo "$@" >>calls; exit 36 ;;
*) echo "$@" >>calls ;;
esac
`

func TestALaunchdAgentIsStartedRestartedAndRemoved(t *testing.T) {
	m, _ := install(t, openLaunchd)
	ctx, home := t.Context(), os.Getenv("HOME")
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	must(os.WriteFile(filepath.Join(home, "launchctl"), []byte(fakeLaunchctl), 0o700))
	t.Setenv("PATH", home+":"+os.Getenv("PATH"))
	for range 2 {
		must(m.Stop(ctx))
		must(m.Start(ctx))
	}
	if state, err := m.State(ctx); err != nil || state != (State{42, "running"}) {
		t.Errorf("got %v, %v", state, err)
	}
	must(m.Remove(ctx))
	if d, err := m.Installed(); err != nil || d != (Definition{}) {
		t.Errorf("got %v, %v", d, err)
	}
	calls, err := os.ReadFile(filepath.Join(home, "calls"))
	must(err)
	cycle := fmt.Sprintf("enable gui/%[1]d/%[2]s\nbootstrap gui/%[1]d %[3]s\nbootout gui/%[1]d/%[2]s\n", os.Getuid(), label, m.Path)
	if string(calls) != cycle+cycle {
		t.Errorf("launchctl got:\n%s", calls)
	}
	must(os.WriteFile(filepath.Join(home, "no-session"), nil, 0o600))
	if _, err := m.State(ctx); err == nil || !strings.Contains(err.Error(), "Could not find domain") {
		t.Errorf("got %v", err)
	}
}
