// Package duration reads and writes durations and times in the forms that people use. It reads no clock.
package duration

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/go-openapi/strfmt"
)

const day = 24 * time.Hour

// capitalM matches the unit M, which could mean minutes or months.
var capitalM = regexp.MustCompile(`[\d.\s]M([\d.\s]|$)`)

// Parse reads what [time.ParseDuration] does, and also days, weeks, spaces and
// units in words, as in "1 hour 30 min". It refuses a negative duration.
func Parse(text string) (time.Duration, error) {
	d, err := strfmt.ParseDuration(strings.ToLower(text))
	if err != nil || d < 0 || capitalM.MatchString(text) {
		return 0, errors.New("it must be a duration such as 30s, 5m, 1h30m or 2d")
	}
	return d, nil
}

// Rough writes a duration in at most two units, as in 40s, 14m or 2h5m.
func Rough(d time.Duration) string {
	d = max(d, 0).Round(time.Second)
	switch {
	case d < time.Minute:
		return fmt.Sprintf("%ds", d/time.Second)
	case d < time.Hour:
		return fmt.Sprintf("%dm", d/time.Minute)
	case d < day:
		return strings.Replace(fmt.Sprintf("%dh%dm", d/time.Hour, d%time.Hour/time.Minute), "h0m", "h", 1)
	}
	return strings.Replace(fmt.Sprintf("%dd%dh", d/day, d%day/time.Hour), "d0h", "d", 1)
}

// Exact writes a duration so that [Parse] gives it back, without the units that are 0.
func Exact(d time.Duration) string {
	text := d.String()
	if strings.HasSuffix(text, "m0s") {
		text = strings.TrimSuffix(text, "0s")
	}
	return strings.Replace(text, "h0m", "h", 1)
}

// ParseTime reads a moment in RFC 3339, with a T or a space. It needs an offset, which leaves no doubt about the time zone.
func ParseTime(text string) (time.Time, error) {
	text = strings.Replace(strings.ToUpper(strings.TrimSpace(text)), " ", "T", 1)
	// The others are what strftime's %z and PostgreSQL write.
	for _, offset := range []string{"Z07:00", "Z0700", "Z07"} {
		if t, err := time.Parse("2006-01-02T15:04:05"+offset, text); err == nil {
			return t, nil
		}
	}
	return time.Time{}, errors.New("it must be a time with its offset from UTC, such as 2030-01-31T09:00:00Z or 2030-01-31T09:00:00+01:00")
}

// ParsePast reads a moment as a search gives it: a duration before now, today, yesterday, a date or a time in now's time
// zone, or what [ParseTime] reads. A day stands for its first moment.
func ParsePast(text string, now time.Time) (time.Time, error) {
	text = strings.TrimSpace(text)
	if back, found := map[string]int{"today": 0, "yesterday": 1}[strings.ToLower(text)]; found {
		return time.Date(now.Year(), now.Month(), now.Day()-back, 0, 0, 0, 0, now.Location()), nil
	}
	for _, layout := range []string{time.DateOnly, time.DateTime, "2006-01-02 15:04"} {
		if t, err := time.ParseInLocation(layout, strings.Replace(text, "T", " ", 1), now.Location()); err == nil {
			return t, nil
		}
	}
	if t, err := ParseTime(text); err == nil {
		return t, nil
	}
	if d, err := Parse(strings.TrimSuffix(text, " ago")); err == nil {
		return now.Add(-d), nil
	}
	return time.Time{}, errors.New(`it must be a duration such as 2h or 7d, today, yesterday, or a time such as 2030-01-31 or "2030-01-31 09:00"`)
}
