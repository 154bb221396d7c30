//go:build system

package main

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
	"golang.org/x/text/encoding/unicode"

	"github.com/ruchehq/ruche/tests/testbinary"
)

// portsEach is how many ports a script gets, as $P0, $P1 and so on.
const portsEach = 10

// nextPort starts below the range from which systems give ports to outgoing connections.
var nextPort atomic.Int32

// binaryPath is the path of the ruche under test.
var binaryPath string

func TestMain(m *testing.M) {
	if cue := os.Getenv(suspendCue); cue != "" {
		suspendOnCue(cue)
		main()
	}
	nextPort.Store(10_000 + rand.Int32N(2_000)*portsEach)
	testbinary.Use(func(path string) {
		binaryPath = path
		m.Run()
	})
}

// launcher is the ruche on a script's PATH. Testscript cannot remove a variable, so unset
// marks it and adds its name to $UNSET, and the launcher removes those that are still marked.
const launcher = `#!/bin/sh
for name in $UNSET; do
	if eval "test \"\$$name\" = '<unset>'"; then unset "$name"; fi
done
exec '%s' "$@"
`

func unset(ts *testscript.TestScript, _ bool, args []string) {
	ts.Setenv(args[0], "<unset>")
	ts.Setenv("UNSET", ts.Getenv("UNSET")+" "+args[0])
}

// TestScripts runs the stories in testdata. Beside testscript's own commands, they have:
//
//	start NAME REGEXP ARGS...  run ruche in the background, and wait until NAME.log matches
//	await NAME REGEXP          wait until NAME.log matches
//	signal NAME INT|TERM|KILL  end it; unless it was killed, it must exit with 0
//	exits CODE ARGS...         run ruche, and demand this exit code
//	until REGEXP ARGS...       run ruche again and again, until its output matches
//	capture VAR REGEXP         set $VAR to the first group that matches the last output
//	json PATH REGEXP           match a field, such as nodes.0.name, of the last output
//	occupy PORT                listen on a port until the script ends
//	unset VAR                  remove a variable
//	utf16 FILE                 save a file again as UTF-16, as Windows PowerShell does
//	write FILE COUNT TEXT      write COUNT copies of a Go string; {} in it counts from 0
func TestScripts(t *testing.T) {
	bin := t.TempDir()
	if err := os.WriteFile(filepath.Join(bin, "ruche"), fmt.Appendf(nil, launcher, binaryPath), 0o700); err != nil {
		t.Fatal(err)
	}
	testscript.Run(t, testscript.Params{
		Dir: "testdata",
		Setup: func(env *testscript.Env) error {
			env.Setenv("PATH", bin+string(os.PathListSeparator)+env.Getenv("PATH"))
			return isolate(env)
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"start": start, "await": await, "signal": signal, "exits": exits, "until": until,
			"capture": capture, "json": matchJSON, "occupy": occupy, "write": write, "unset": unset, "utf16": saveAsUTF16,
		},
	})
}

// isolate gives a script its own home and ports.
func isolate(env *testscript.Env) error {
	home := filepath.Join(env.WorkDir, "home")
	env.Setenv("HOME", home)
	testdata, err := filepath.Abs("testdata")
	if err != nil {
		return err
	}
	env.Setenv("TESTDATA", testdata)
	env.Setenv("XDG_CONFIG_HOME", filepath.Join(home, "config"))
	env.Setenv("XDG_DATA_HOME", filepath.Join(home, "data"))
	// The race detector otherwise sleeps for a second at each exit.
	env.Setenv("GORACE", "atexit_sleep_ms=0")
	env.Values[processesKey{}] = map[string]*process{}
	for range 100 {
		first := int(nextPort.Add(portsEach))
		if areFree(first) {
			for i := range portsEach {
				env.Setenv(fmt.Sprint("P", i), strconv.Itoa(first+i))
			}
			return nil
		}
	}
	return fmt.Errorf("found no %d free ports in a row", portsEach)
}

func areFree(first int) bool {
	for i := range portsEach {
		listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", first+i))
		if err != nil {
			return false
		}
		listener.Close()
	}
	return true
}

func occupy(ts *testscript.TestScript, _ bool, args []string) {
	listener, err := net.Listen("tcp", "127.0.0.1:"+args[0])
	ts.Check(err)
	ts.Defer(func() { listener.Close() })
}

func capture(ts *testscript.TestScript, _ bool, args []string) {
	match := regexp.MustCompile("(?m)" + args[1]).FindStringSubmatch(ts.ReadFile("stdout") + ts.ReadFile("stderr"))
	if match == nil {
		ts.Fatalf("no output matches %s", args[1])
	}
	ts.Setenv(args[0], match[1])
}

// matchJSON matches the field's own JSON, so that "1" and 1 differ. A list also has a length.
func matchJSON(ts *testscript.TestScript, _ bool, args []string) {
	var value any
	ts.Check(json.Unmarshal([]byte(ts.ReadFile("stdout")+ts.ReadFile("stderr")), &value))
	for step := range strings.SplitSeq(args[0], ".") {
		list, isList := value.([]any)
		object, _ := value.(map[string]any)
		switch i, err := strconv.Atoi(step); {
		case isList && step == "length":
			value = len(list)
		case err == nil && i < len(list):
			value = list[i]
		default:
			value = object[step]
		}
	}
	found, err := json.Marshal(value)
	ts.Check(err)
	if !regexp.MustCompile("^" + args[1] + "$").Match(found) {
		ts.Fatalf("%s is %s, want %s", args[0], found, args[1])
	}
}

func write(ts *testscript.TestScript, _ bool, args []string) {
	count, err := strconv.Atoi(args[1])
	ts.Check(err)
	text, err := strconv.Unquote(`"` + strings.ReplaceAll(args[2], `"`, `\"`) + `"`)
	ts.Check(err)
	var content strings.Builder
	for i := range count {
		content.WriteString(strings.ReplaceAll(text, "{}", strconv.Itoa(i)))
	}
	ts.Check(os.WriteFile(ts.MkAbs(args[0]), []byte(content.String()), 0o600))
}

func saveAsUTF16(ts *testscript.TestScript, _ bool, args []string) {
	text, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(ts.ReadFile(args[0]))
	ts.Check(err)
	ts.Check(os.WriteFile(ts.MkAbs(args[0]), []byte(text), 0o600))
}
