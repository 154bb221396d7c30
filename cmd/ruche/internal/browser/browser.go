// Package browser opens an address that holds a short-lived secret. Every user of a machine
// can read a program's arguments, so the browser is given a private file that redirects to it.
package browser

import (
	"errors"
	"fmt"
	"html"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"
)

// startTimeout is how long an opener has to fail. One that is the browser itself never returns.
const startTimeout = 2 * time.Second

const redirectPage = `<!doctype html>
<meta charset="utf-8">
<meta http-equiv="refresh" content="0; url=%[1]s">
<title>Ruche</title>
<a href="%[1]s">Open the console</a>
`

// removeLater outlives the command and its terminal, since a browser may be slow to read the file.
// It waits as long as a sign-in code works.
const removeLater = `trap '' HUP INT; sleep 120; rm -f -- "$1"`

// Open shows address in the user's browser, or in the program that BROWSER names.
func Open(address string) error {
	words, err := opener()
	if err != nil {
		return err
	}
	path, err := writeRedirect(address)
	if err != nil {
		return err
	}
	page := url.URL{Scheme: "file", Path: path}
	if err := launch(command(words[0], append(words[1:], page.String())...)); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	// If this cannot start, what stays is a private file whose code no longer works.
	_ = command("/bin/sh", "-c", removeLater, "sh", path).Start()
	return nil
}

// opener returns the program that opens a page, and its arguments.
func opener() ([]string, error) {
	program := os.Getenv("BROWSER")
	switch {
	case strings.TrimSpace(program) != "":
	case runtime.GOOS == "darwin":
		program = "open"
	case os.Getenv("DISPLAY")+os.Getenv("WAYLAND_DISPLAY") == "":
		// xdg-open would start a text browser, which cannot run the console.
		return nil, errors.New("there is no display")
	default:
		program = "xdg-open"
	}
	// BROWSER is a path, which may hold spaces, or a program with its arguments.
	if _, err := exec.LookPath(program); err != nil {
		return strings.Fields(program), nil //nolint:nilerr // Starting it reports a program that is missing.
	}
	return []string{program}, nil
}

// writeRedirect returns the path of a new file with mode 0600.
func writeRedirect(address string) (string, error) {
	folder, err := filepath.Abs(readableFolder())
	if err != nil {
		return "", err
	}
	file, err := os.CreateTemp(folder, "ruche-sign-in-*.html")
	if err != nil {
		return "", err
	}
	_, err = fmt.Fprintf(file, redirectPage, html.EscapeString(address))
	if err := errors.Join(err, file.Close()); err != nil {
		return "", errors.Join(err, os.Remove(file.Name()))
	}
	return file.Name(), nil
}

// readableFolder returns a folder that the browser can read. A snap, such as Ubuntu's Firefox,
// has a /tmp of its own, and is kept out of the home's hidden folders.
func readableFolder() string {
	home, err := os.UserHomeDir()
	if err != nil {
		return os.TempDir()
	}
	if _, err := os.Stat(filepath.Join(home, "snap")); err != nil {
		return os.TempDir()
	}
	return home
}

// command prepares a process that outlives this one, and so must not keep its token.
func command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "RUCHE_") })
	return cmd
}

func launch(cmd *exec.Cmd) error {
	if err := cmd.Start(); err != nil {
		return err
	}
	ended := make(chan error, 1)
	go func() { ended <- cmd.Wait() }()
	select {
	case err := <-ended:
		return err
	case <-time.After(startTimeout):
		return nil
	}
}
