package service

import (
	"context"
	"encoding/xml"
	"errors"
	"fmt"
	"html"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/ruchehq/ruche/internal/sleep"
)

const (
	label = "com.github.ruchehq.ruche"
	// errorsFile is in the cluster's folder. launchd keeps no output by itself.
	errorsFile = "up.errors"
	// exitNotLoaded is launchctl's exit code for a service that it does not know.
	exitNotLoaded = 113
	notLoaded     = "not loaded"
	unloadPoll    = 100 * time.Millisecond
)

// An agent that is not Interactive has its CPU and its disk throttled, and leases depend on both.
const plistFormat = xml.Header + `<!DOCTYPE plist PUBLIC "-//Apple//DTD PLIST 1.0//EN" "http://www.apple.com/DTDs/PropertyList-1.0.dtd">
<plist version="1.0">
<dict>
	<key>Label</key>
	<string>` + label + `</string>
	<key>ProgramArguments</key>
	<array>
%s	</array>
	<key>StandardErrorPath</key>
	<string>%s</string>
	<key>RunAtLoad</key>
	<true/>
	<key>KeepAlive</key>
	<dict>
		<key>SuccessfulExit</key>
		<false/>
	</dict>
	<key>ExitTimeOut</key>
	<integer>%d</integer>
	<key>ProcessType</key>
	<string>Interactive</string>
</dict>
</plist>
`

// launchd runs the service as an agent in the user's desktop session.
type launchd struct {
	path, domain string
}

func openLaunchd() (*Manager, error) {
	home, err := os.UserHomeDir()
	if err != nil {
		return nil, fmt.Errorf("there is no folder for the agent: %w", err)
	}
	l := launchd{path: filepath.Join(home, "Library", "LaunchAgents", label+".plist"), domain: fmt.Sprint("gui/", os.Getuid())}
	return &Manager{system: l, Path: l.path, Errors: errorsFile + " in the data folder"}, nil
}

func (l launchd) target() string {
	return l.domain + "/" + label
}

func (launchd) encode(d Definition) []byte {
	var arguments strings.Builder
	for _, word := range d.command() {
		fmt.Fprintf(&arguments, "\t\t<string>%s</string>\n", html.EscapeString(word))
	}
	return fmt.Appendf(nil, plistFormat, &arguments, html.EscapeString(filepath.Join(d.DataDir, errorsFile)), stopSeconds)
}

func (launchd) decode(data []byte) []string {
	var plist struct {
		// ProgramArguments is the only array.
		Arguments []string `xml:"dict>array>string"`
	}
	if xml.Unmarshal(data, &plist) != nil {
		return nil
	}
	return plist.Arguments
}

func (l launchd) State(ctx context.Context) (State, error) {
	printed, err := run(ctx, "launchctl", "print", l.target())
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() == exitNotLoaded {
		return State{Detail: notLoaded}, nil
	}
	if err != nil {
		return State{}, fmt.Errorf("cannot reach your launchd session: %w; log in at this Mac's desktop as this user, and do not use sudo", err)
	}
	pid, _ := strconv.Atoi(field(printed, "pid = "))
	return State{PID: pid, Detail: field(printed, "state = ")}, nil
}

func (l launchd) Start(ctx context.Context) error {
	// launchd remembers that a label was disabled, even after its file has gone.
	if _, err := run(ctx, "launchctl", "enable", l.target()); err != nil {
		return err
	}
	_, err := run(ctx, "launchctl", "bootstrap", l.domain, l.path)
	return err
}

func (l launchd) Stop(ctx context.Context) error {
	state, err := l.State(ctx)
	if err != nil || state.Detail == notLoaded {
		return err
	}
	// bootout may return, with or without an error, while the process is still stopping.
	_, refused := run(ctx, "launchctl", "bootout", l.target())
	for start := time.Now(); time.Since(start) < (stopSeconds+10)*time.Second; sleep.For(ctx, unloadPoll) {
		state, err = l.State(ctx)
		if err != nil || state.Detail == notLoaded {
			return err
		}
	}
	return errors.Join(fmt.Errorf("launchd has not stopped %s", l.target()), refused)
}

func (l launchd) remove(context.Context) error {
	return os.Remove(l.path)
}
