package service

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
)

const unitName = "ruche.service"

// execStart begins the unit's command. systemd refuses a program whose path has a quote or a backslash, and allows both
// in an argument. So a shell is given the program as an argument, and replaces itself with it.
const execStart = `ExecStart=/bin/sh -c "exec \"$$0\" \"$$@\"" `

const unitFormat = `# "ruche service install" replaces this file. To add settings, run: systemctl --user edit ruche
[Unit]
Description=Ruche local cluster
# A damaged folder fails every start, and needs its owner.
StartLimitIntervalSec=120
StartLimitBurst=5

[Service]
%s
SyslogIdentifier=ruche
Restart=on-failure
RestartSec=5
TimeoutStopSec=%d

[Install]
WantedBy=default.target
`

var (
	// Within quotes, systemd still expands backslashes, specifiers such as %h, and variables.
	escapeWord   = strings.NewReplacer(`\`, `\\`, `"`, `\"`, `%`, `%%`, `$`, `$$`)
	unescapeWord = strings.NewReplacer(`\\`, `\`, `\"`, `"`, `%%`, `%`, `$$`, `$`)
	quotedWord   = regexp.MustCompile(`"((?:[^"\\]|\\.)*)"`)
)

// systemd runs the service as a user unit.
type systemd struct {
	path string
}

func openSystemd() (*Manager, error) {
	config, err := os.UserConfigDir()
	if err != nil {
		return nil, fmt.Errorf("there is no folder for the unit: %w", err)
	}
	path := filepath.Join(config, "systemd", "user", unitName)
	return &Manager{system: systemd{path}, Path: path, Errors: "journalctl --user-unit ruche"}, nil
}

func (systemd) encode(d Definition) []byte {
	var words []string
	for _, word := range d.command() {
		words = append(words, `"`+escapeWord.Replace(word)+`"`)
	}
	return fmt.Appendf(nil, unitFormat, execStart+strings.Join(words, " "), stopSeconds)
}

func (systemd) decode(unit []byte) (command []string) {
	for _, match := range quotedWord.FindAllStringSubmatch(field(string(unit), execStart), -1) {
		command = append(command, unescapeWord.Replace(match[1]))
	}
	return command
}

func systemctl(ctx context.Context, args ...string) (string, error) {
	return run(ctx, "systemctl", append([]string{"--user"}, args...)...)
}

func (systemd) State(ctx context.Context) (State, error) {
	shown, err := systemctl(ctx, "show", "--property=MainPID,ActiveState,SubState", unitName)
	if err != nil {
		return State{}, fmt.Errorf("cannot reach your systemd user manager: %w; "+
			"log in as this user, not through su or sudo, or where there is no systemd use: ruche up", err)
	}
	pid, _ := strconv.Atoi(field(shown, "MainPID="))
	return State{PID: pid, Detail: fmt.Sprintf("%s (%s)", field(shown, "ActiveState="), field(shown, "SubState="))}, nil
}

func (s systemd) Start(ctx context.Context) error {
	// Given the path, systemd links the unit if this shell's XDG_CONFIG_HOME is not its own. It then reloads its units.
	if _, err := systemctl(ctx, "enable", s.path); err != nil {
		return err
	}
	s.forgetFailures(ctx)
	_, err := systemctl(ctx, "start", unitName)
	return err
}

// forgetFailures lifts the limit on starts. It fails only if the unit is not loaded, and so has no failures.
func (systemd) forgetFailures(ctx context.Context) {
	_, _ = systemctl(ctx, "reset-failed", unitName)
}

func (s systemd) Stop(ctx context.Context) error {
	// systemctl refuses to stop a unit that it has never loaded.
	state, err := s.State(ctx)
	if err != nil || strings.HasPrefix(state.Detail, "inactive") {
		return err
	}
	_, err = systemctl(ctx, "stop", unitName)
	return err
}

func (s systemd) remove(ctx context.Context) error {
	s.forgetFailures(ctx)
	if _, err := systemctl(ctx, "disable", unitName); err != nil {
		return err
	}
	if err := os.Remove(s.path); err != nil {
		return err
	}
	_, err := systemctl(ctx, "daemon-reload")
	return err
}
