package wire

import (
	"strings"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
)

// The fixed bounds on a message, which Describe does not list.
const (
	// MaxPriority bounds a priority on both sides of 0.
	MaxPriority = 1000
	// MaxAfter bounds one message's prerequisites.
	MaxAfter = 10_000
)

// CheckPriority refuses one beyond MaxPriority.
func CheckPriority(priority int32) *api.Error {
	if priority < -MaxPriority || priority > MaxPriority {
		return refuse.Invalid("priority must be from %d to %d", -MaxPriority, MaxPriority)
	}
	return nil
}

// Fold lowers a name's ASCII letters only. Unicode tables change between Go
// releases, and would let "K" (the Kelvin sign) pass for "k".
func Fold(text string) string {
	return strings.Map(func(r rune) rune {
		if 'A' <= r && r <= 'Z' {
			return r + 'a' - 'A'
		}
		return r
	}, text)
}
