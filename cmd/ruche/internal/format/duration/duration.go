// Package duration reads and writes durations as people do. It knows no clock.
package duration

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strings"
	"time"
)

const day = 24 * time.Hour

var errForm = errors.New("it must be a duration such as 30s, 5m, 1h30m or 2d")

// part is a number and its unit.
var part = regexp.MustCompile(`^\s*(\d+(?:\.\d*)?|\.\d+)\s*(\pL+)\s*`)

var units = []struct {
	size  time.Duration
	names string
}{
	{7 * day, " w week weeks "},
	{day, " d day days "},
	{time.Hour, " h hr hrs hour hours "},
	{time.Minute, " m min mins minute minutes "},
	{time.Second, " s sec secs second seconds "},
	{time.Millisecond, " ms "},
	{time.Microsecond, " us µs μs "},
	{time.Nanosecond, " ns "},
}

// Parse reads what [time.ParseDuration] does, and also days, weeks, spaces and
// units in words, as in "1 hour 30 min". It refuses a negative duration.
func Parse(text string) (time.Duration, error) {
	if d, err := time.ParseDuration(text); err == nil && d >= 0 {
		return d, nil
	}
	var total time.Duration
	for rest := text; ; {
		match := part.FindStringSubmatch(rest)
		// A capital M could mean months.
		if match == nil || match[2] == "M" {
			return 0, errForm
		}
		d, err := amount(match[1], strings.ToLower(match[2]))
		if total += d; err != nil || total < 0 {
			return 0, errForm
		}
		if rest = rest[len(match[0]):]; rest == "" {
			return total, nil
		}
	}
}

func amount(number, name string) (time.Duration, error) {
	for _, unit := range units {
		if !strings.Contains(unit.names, " "+name+" ") {
			continue
		}
		if unit.size < time.Second {
			return time.ParseDuration(number + name)
		}
		// Counting in seconds keeps a decimal fraction exact.
		d, err := time.ParseDuration(number + "s")
		if scale := unit.size / time.Second; err == nil && d <= math.MaxInt64/scale {
			return d * scale, nil
		}
	}
	return 0, errForm
}

// Rough writes a duration to the precision that a glance needs, as in 40s, 14m or 2h5m.
func Rough(d time.Duration) string {
	switch d = max(d, 0).Round(time.Second); {
	case d < time.Minute:
		return fmt.Sprintf("%ds", d/time.Second)
	case d < time.Hour:
		return fmt.Sprintf("%dm", d/time.Minute)
	case d < day:
		return strings.Replace(fmt.Sprintf("%dh%dm", d/time.Hour, d%time.Hour/time.Minute), "h0m", "h", 1)
	}
	return strings.Replace(fmt.Sprintf("%dd%dh", d/day, d%day/time.Hour), "d0h", "d", 1)
}
