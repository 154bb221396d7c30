package cli

import (
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"testing"

	"connectrpc.com/connect"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/cmdline"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/settings"
	"github.com/ruchehq/ruche/cmd/ruche/internal/exit"
	"github.com/ruchehq/ruche/internal/rpcerror"
)

// readAll returns the text of the repository's files that match, by path.
func readAll(t *testing.T, patterns ...string) map[string]string {
	repository, files := os.DirFS("../../../.."), map[string]string{}
	for _, pattern := range patterns {
		names, _ := fs.Glob(repository, pattern)
		if len(names) == 0 {
			t.Fatal("no file matches", pattern)
		}
		for _, name := range names {
			data, err := fs.ReadFile(repository, name)
			if err != nil {
				t.Fatal(err)
			}
			files[name] = string(data)
		}
	}
	return files
}

var (
	blockOrSpan = regexp.MustCompile("(?s)```(\\w*)\n(.*?)```|`([^`]+)`")
	// invocation is ruche where a shell would run it, or ssh would, up to the end of its arguments.
	invocation   = regexp.MustCompile(`(?:^|[$|;&] |\$\(|\b(?:ssh|on) \S+ )ruche( [^|;&#<>)]*)`)
	longFlag     = regexp.MustCompile(`(?:^|[ '])--([a-z][a-z-]*)`)
	declaredFlag = regexp.MustCompile(`(?m)^\t(?:flags|cmd\.Flags\(\))\.\w+\([^"]*"([a-z-]+)"`)
	// ofTools begins a command of the fault tests or the benchmarks.
	ofTools = regexp.MustCompile(`^(bin/)?ruche-(faults|bench) |^make (faults|bench) `)
)

// quoted returns the commands that a page shows, and its inline code.
func quoted(page string) (all []string) {
	for _, match := range blockOrSpan.FindAllStringSubmatch(page, -1) {
		all = append(all, strings.ReplaceAll(match[3], "\n", " "))
		for line := range strings.SplitSeq(match[2], "\n") {
			if match[1] == "sh" || match[1] == "console" && strings.IndexAny(line, "$>") == 0 {
				all = append(all, strings.TrimLeft(line, "$> "))
			}
		}
	}
	return all
}

// exists allows a command to lack its arguments and its flags' values, as one in a sentence does.
func exists(root *cobra.Command, arguments string) error {
	arguments, _, _ = strings.Cut(arguments, " -- ")
	words := strings.Fields(arguments)
	cmd, rest, err := root.Find(words)
	if err != nil {
		return err
	}
	// A family takes no arguments, so a word after it is a verb that it lacks.
	if cmd.HasSubCommands() && !strings.Contains(cmd.Use, " ") && len(rest) > 0 && rest[0][0] != '-' {
		return cmdline.NoSuchCommand(cmd, rest)
	}
	cmd.InitDefaultHelpFlag()
	for _, match := range longFlag.FindAllStringSubmatch(arguments, -1) {
		if cmd.Flag(match[1]) == nil {
			return fmt.Errorf("%s has no flag --%s", cmd.CommandPath(), match[1])
		}
	}
	return nil
}

func addFlags(flags map[string]bool, cmd *cobra.Command) {
	cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) { flags[flag.Name] = true })
	for _, sub := range cmd.Commands() {
		addFlags(flags, sub)
	}
}

// This covers what package e2e cannot run: commands in sentences, and those that need root or other machines.
func TestTheManualsVerbsAndFlagsExist(t *testing.T) {
	root := testRoot()
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	own, tools := map[string]bool{}, map[string]bool{"help": true}
	addFlags(own, root)
	for _, source := range readAll(t, "cmd/ruche-*/*.go") {
		for _, match := range declaredFlag.FindAllStringSubmatch(source, -1) {
			tools[match[1]] = true
		}
	}
	commands := 0
	for name, page := range readAll(t, "README.md", "CHANGELOG.md", "docs/*.md", "api/*/README.md") {
		for _, code := range quoted(page) {
			for _, match := range invocation.FindAllStringSubmatch(code, -1) {
				commands++
				if err := exists(root, match[1]); err != nil {
					t.Errorf("%s: %s: %v", name, code, err)
				}
			}
			alone := strings.HasPrefix(code, "--")
			for _, match := range longFlag.FindAllStringSubmatch(code, -1) {
				if flag := match[1]; !tools[flag] && (ofTools.MatchString(code) || alone && !own[flag]) {
					t.Errorf("%s: %s: there is no flag --%s", name, code, flag)
				}
			}
		}
	}
	if commands == 0 {
		t.Error("no command was found")
	}
}

func TestTheManualHasEverySetting(t *testing.T) {
	const name = "docs/configuration.md"
	page := readAll(t, name)[name]
	for setting := range settings.Keys(testRoot()) {
		if !strings.Contains(page, "`--"+setting+"`") {
			t.Errorf("%s lacks --%s", name, setting)
		}
	}
}

func TestTheManualHasEveryReasonWithItsCodes(t *testing.T) {
	files := readAll(t, "api/reason.go", "docs/api.md")
	reasons := regexp.MustCompile(`Reason\w+ = "(\w+)"`).FindAllStringSubmatch(files["api/reason.go"], -1)
	if len(reasons) == 0 {
		t.Fatal("no reason was found")
	}
	for _, match := range reasons {
		reason, reply := match[1], httptest.NewRecorder()
		request := httptest.NewRequest(http.MethodPost, "/", nil)
		if err := connect.NewErrorWriter().Write(reply, request, rpcerror.Wrap(&api.Error{Reason: reason})); err != nil {
			t.Fatal(err)
		}
		row := fmt.Sprintf("`%s`[^|\n]*\\| %d \\| %d \\|", reason, reply.Code, exit.Code(reason))
		if !regexp.MustCompile(row).MatchString(files["docs/api.md"]) {
			t.Errorf("docs/api.md lacks %s, with status %d and exit code %d", reason, reply.Code, exit.Code(reason))
		}
	}
}
