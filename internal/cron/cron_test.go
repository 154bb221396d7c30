package cron

import (
	"strings"
	"testing"
	"time"
)

func mustParse(t *testing.T, expression, zone string) *Schedule {
	t.Helper()
	s, err := Parse(expression, zone)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func timeOf(t *testing.T, text string) time.Time {
	t.Helper()
	at, err := time.Parse(time.RFC3339, text)
	if err != nil {
		t.Fatal(err)
	}
	return at
}

// In Paris, 02:00 becomes 03:00 on 28 March 2027, and 03:00 becomes 02:00 on 31 October.
func TestOccurrences(t *testing.T) {
	for _, c := range []struct{ name, expression, zone, after, want string }{
		{"five fields, in UTC", "30 9 * * *", "", "2027-01-01T09:30:00Z", "2027-01-02T09:30:00Z 2027-01-03T09:30:00Z"},
		{"six fields", "*/20 * * * * *", "UTC", "2027-01-01T00:00:19.999Z", "2027-01-01T00:00:20Z 2027-01-01T00:00:40Z"},
		{"a word", " @daily\r\n", "Asia/Kathmandu", "2027-01-01T00:00:00Z", "2027-01-02T00:00:00+05:45"},
		{"names", "0 9 * jan MON-FRI", "Etc/GMT+5", "2027-01-01T15:00:00Z", "2027-01-04T09:00:00-05:00"},
		{"Sunday as 7", "0 0 * * 7", "", "2027-01-01T00:00:00Z", "2027-01-03T00:00:00Z"},
		{"either kind of day", "0 0 13 * FRI", "", "2027-01-02T00:00:00Z", "2027-01-08T00:00:00Z 2027-01-13T00:00:00Z"},
		{"an interval does not drift", "@every 90s", "", "2027-01-01T00:00:00.040Z", "2027-01-01T00:01:30Z 2027-01-01T00:03:00Z"},
		{"leap days", "0 0 29 2 *", "Europe/Paris", "2092-03-01T00:00:00Z", "2096-02-29T00:00:00+01:00 2104-02-29T00:00:00+01:00"},
		{"the end of a leap year", "0 12 * * *", "Europe/Paris", "2040-12-30T12:00:00Z", "2040-12-31T12:00:00+01:00 2041-01-01T12:00:00+01:00"},

		{"a skipped time runs at the change", "30 2 * * *", "Europe/Paris", "2027-03-27T02:30:00+01:00",
			"2027-03-28T03:00:00+02:00 2027-03-29T02:30:00+02:00"},
		{"skipped times share one run", "0,30 2,3 * * *", "Europe/Paris", "2027-03-28T01:59:59+01:00",
			"2027-03-28T03:00:00+02:00 2027-03-28T03:30:00+02:00 2027-03-29T02:00:00+02:00"},
		{"a repeated time runs once", "30 2 * * *", "Europe/Paris", "2027-10-30T02:30:00+02:00",
			"2027-10-31T02:30:00+02:00 2027-11-01T02:30:00+01:00"},
		{"planned within the repeated hour", "30 2 * * *", "Europe/Paris", "2027-10-31T02:10:00+01:00", "2027-11-01T02:30:00+01:00"},
		{"the ends of the repeated hour", "0 2,3 * * *", "Europe/Paris", "2027-10-31T00:00:00+02:00",
			"2027-10-31T02:00:00+02:00 2027-10-31T03:00:00+01:00"},
		{"a skipped midnight", "@daily", "America/Sao_Paulo", "2018-11-03T12:00:00-03:00", "2018-11-04T01:00:00-02:00 2018-11-05T00:00:00-02:00"},
		{"a change of half an hour", "15 2 * * *", "Australia/Lord_Howe", "2024-10-05T12:00:00+10:30", "2024-10-06T02:30:00+11:00"},
		{"a skipped day", "0 9 * * *", "Pacific/Apia", "2011-12-29T09:00:00-10:00", "2011-12-31T00:00:00+14:00 2011-12-31T09:00:00+14:00"},
		{"minutes of a repeated hour", "*/30 2 * * *", "Europe/Paris", "2027-10-31T02:00:00+02:00",
			"2027-10-31T02:30:00+02:00 2027-10-31T02:00:00+01:00 2027-10-31T02:30:00+01:00 2027-11-01T02:00:00+01:00"},
	} {
		t.Run(c.name, func(t *testing.T) {
			s, at := mustParse(t, c.expression, c.zone), timeOf(t, c.after)
			for want := range strings.FieldsSeq(c.want) {
				at = s.Next(at)
				if !at.Equal(timeOf(t, want)) {
					t.Fatalf("got %v, want %s", at.In(s.zone), want)
				}
			}
		})
	}
}

func TestARepeatingScheduleKeepsItsPaceThroughBothChanges(t *testing.T) {
	for expression, pace := range map[string]time.Duration{
		"*/15 * * * *": 15 * time.Minute, "0 0,30 * * * *": 30 * time.Minute, "@hourly": time.Hour, "@every 7h": 7 * time.Hour,
	} {
		for _, zone := range []string{"Europe/Paris", "America/New_York", "America/Santiago"} {
			s := mustParse(t, expression, zone)
			for at := timeOf(t, "2040-01-01T00:00:00Z"); at.Year() == 2040; at = at.Add(pace) {
				if next := s.Next(at); next.Sub(at) != pace {
					t.Fatalf("%s in %s: %v is followed by %v", expression, zone, at, next)
				}
			}
		}
	}
}

func TestRefusalsNameTheCause(t *testing.T) {
	for _, c := range []struct{ expression, zone, want string }{
		{"", "", "give five fields"},
		{"* * * *", "", "give five fields"},
		{"0 0 0 1 1 * 2030", "", "give five fields"},
		{"@daily 9", "", "give five fields"},
		{"61 * * * *", "", "above maximum (59)"},
		{"*/0 * * * *", "", "must be a positive number"},
		{"0 0 * * someday", "", `"someday" is neither a number nor`},
		{", * * * * *", "", "a field has no value"},
		{"0 0 L * *", "", "not L, W, H or #"},
		{"0 0 * * FRI#3", "", "not L, W, H or #"},
		{"H * * * *", "", "not L, W, H or #"},
		{"@reboot", "", "the words are"},
		{"@manual", "", "the words are"},
		{"@daily * * * *", "", "@daily"},
		{"TZ=Asia/Tokyo 0 9 * * *", "", "give the time zone by itself"},
		{"0 0 30 2 *", "", "never occurs"},
		{"0 0 31 4,6 *", "Europe/Paris", "never occurs"},
		{"@every", "", "needs an interval"},
		{"@every 500ms", "", "at least a second"},
		{"@every -1h", "", "at least a second"},
		{"@every 1500ms", "", "whole number of seconds"},
		{"@daily", "Mars/Olympus", `time zone "Mars/Olympus" is not known`},
		{"@every 1h", "Europe", "is not known"},
		{"@daily", "Local", "is not known"},
		{"@daily", "localtime", "is not known"},
		{"@daily", "right/UTC", "is not known"},
		{"@daily", "+02:00", "is not known"},
	} {
		if _, err := Parse(c.expression, c.zone); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%q in %q gave %v, want %q", c.expression, c.zone, err, c.want)
		}
	}
}
