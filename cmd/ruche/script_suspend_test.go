//go:build system

package main

import (
	"os"
	"time"

	"github.com/ruchehq/ruche/internal/boottime"
)

// suspendCue is a variable that names a file. When a script makes the file,
// each ruche with the variable finds that the machine has slept for two hours.
const suspendCue = "SUSPEND_CUE"

// suspendOnCue looks at once, since a process that starts after a suspend must share the others' clock.
func suspendOnCue(path string) {
	if _, err := os.Stat(path); err == nil {
		boottime.SimulateSuspend(2 * time.Hour)
	} else if path != "" {
		time.AfterFunc(10*time.Millisecond, func() { suspendOnCue(path) })
	}
}
