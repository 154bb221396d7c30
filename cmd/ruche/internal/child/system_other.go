//go:build !unix

package child

import (
	"context"
	"errors"
	"io"
	"os"
)

var errNoGroups = errors.New("running a program under a lease needs process groups; use Linux, macOS or WSL")

// Run is not available on this system.
func Run(context.Context, Program, Control, *os.File, *os.File, *os.File) (End, error) {
	return End{}, errNoGroups
}

// Pipe is not available on this system.
func Pipe(context.Context, Program, Control, string, io.Writer, io.Writer) (End, error) {
	return End{}, errNoGroups
}

// Watchdog is not available on this system.
func Watchdog() error { return errNoGroups }

// Relay diverts nothing on this system.
func Relay() <-chan os.Signal { return nil }
