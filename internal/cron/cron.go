// Package cron parses a schedule's cron expression and time zone, and finds its occurrences.
// Its answers depend on time zone data, which can differ between nodes, so the state machine must not use it.
package cron

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	gocron "github.com/netresearch/go-cron"

	"github.com/ruchehq/ruche/internal/refuse"
)

const (
	// searchYears covers the longest gap between two 29ths of February, which is eight years.
	searchYears = 9
	// everyHour has the parser's bit for each hour of the day.
	everyHour = 1<<24 - 1
)

// As in the usual cron, a day matches if either its day of the month or its day of the week does, when both are given.
var parser = gocron.MustNewParser(gocron.SecondOptional | gocron.Minute | gocron.Hour | gocron.Dom | gocron.Month | gocron.Dow |
	gocron.Descriptor | gocron.DowOrDom).WithMaxSearchYears(searchYears)

// Schedule is a valid expression in a time zone.
type Schedule struct {
	// matches is only given times in UTC, which stand for readings of the zone's clocks. Next deals with their changes.
	matches gocron.Schedule
	zone    *time.Location
	// fixed is set for an expression that names times of day, and not for one that repeats every hour or every few minutes.
	fixed bool
}

// Parse accepts five fields, six with the second first, a word such as @daily, or @every and an interval.
// The zone is an IANA name, or empty for UTC. An error is worded for the user.
func Parse(expression, zone string) (*Schedule, error) {
	location, err := loadZone(zone)
	if err != nil {
		return nil, err
	}
	var s *Schedule
	if fields := strings.Fields(expression); len(fields) > 0 && fields[0] == "@every" {
		s, err = parseInterval(strings.Join(fields[1:], " "))
	} else {
		s, err = parseFields(fields, location)
	}
	if err != nil {
		return nil, fmt.Errorf("the cron expression %s cannot be used: %w", refuse.Quote(expression), err)
	}
	return s, nil
}

func parseInterval(text string) (*Schedule, error) {
	interval, err := time.ParseDuration(text)
	switch {
	case err != nil:
		return nil, errors.New("@every needs an interval, such as 90s or 1h30m")
	case interval < time.Second:
		return nil, errors.New("the interval must be at least a second")
	case interval%time.Second != 0:
		return nil, errors.New("the interval must be a whole number of seconds")
	}
	return &Schedule{matches: gocron.Every(interval), zone: time.UTC}, nil
}

func parseFields(fields []string, zone *time.Location) (*Schedule, error) {
	text := strings.Join(fields, " ")
	isWord := len(fields) == 1 && strings.HasPrefix(text, "@")
	switch {
	case strings.HasPrefix(text, "TZ=") || strings.HasPrefix(text, "CRON_TZ="):
		return nil, errors.New("give the time zone by itself, and not in the expression")
	case !isWord && len(fields) != 5 && len(fields) != 6:
		return nil, errors.New("give five fields (minute, hour, day, month, day of the week), six with the second first, or a word such as @daily")
	}
	parsed, err := parser.Parse(text)
	spec, isSpec := parsed.(*gocron.SpecSchedule)
	badNumber, isBadNumber := errors.AsType[*strconv.NumError](err)
	switch {
	case isWord && !isSpec:
		return nil, errors.New("the words are @hourly, @daily, @weekly, @monthly, @yearly and @every")
	case err != nil && strings.Contains(err.Error(), " option"):
		// The parser's own message says which of its options to turn on.
		return nil, errors.New("a field holds numbers, names, ranges, lists and steps, but not L, W, H or #")
	case isBadNumber:
		return nil, fmt.Errorf("%s is neither a number nor, in its field, the name of a month or a day", refuse.Quote(badNumber.Num))
	case err != nil:
		return nil, err
	case slices.Contains([]uint64{spec.Second, spec.Minute, spec.Hour, spec.Dom, spec.Month, spec.Dow}, 0):
		// The parser accepts a lone comma, and a search for it would try every second of every year.
		return nil, errors.New("a field has no value")
	case spec.Next(time.Unix(0, 0).UTC()).IsZero():
		return nil, errors.New("it never occurs, because none of its months has that day")
	}
	stepsMinutes := !isWord && strings.ContainsAny(fields[len(fields)-5], "*?/")
	return &Schedule{matches: spec, zone: zone, fixed: spec.Hour&everyHour != everyHour && !stepsMinutes}, nil
}

// Next returns the first occurrence after a time, or the zero time if there is none in the next nine years.
//
// A fixed time of day runs once when the clocks go back, and at the change if they skip it. Any other expression runs
// whenever the clocks show a time that matches, and so keeps its pace in real time.
func (s *Schedule) Next(after time.Time) time.Time {
	at, limit := after.In(s.zone), after.AddDate(searchYears, 0, 0)
	shown := clockReading(at)
	if changed, _ := at.ZoneBounds(); s.fixed && !changed.IsZero() {
		// If the clocks have just gone back, the times that they show again have had their turn.
		shown = later(shown, clockReading(changed.Add(-time.Second)))
	}
	// Each round looks at one stretch of time in which the zone's offset does not change.
	for match := s.matches.Next(shown); !match.IsZero() && at.Before(limit); {
		_, offset := at.Zone()
		next, end := match.Add(-time.Duration(offset)*time.Second), offsetEnd(at)
		if end.IsZero() || next.Before(end) {
			return later(next, at).UTC()
		}
		at = end
		if !s.fixed {
			match = s.matches.Next(clockReading(at).Add(-time.Second))
		}
	}
	return time.Time{}
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
