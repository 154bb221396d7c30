package duration

import (
	"testing"
	"time"
)

func TestParse(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"0": 0, "90s": 90 * time.Second, "1h30m": 90 * time.Minute, " 1h 30m ": 90 * time.Minute, "1.5H": 90 * time.Minute,
		"1 hour 30 min": 90 * time.Minute, "2d": 48 * time.Hour, "0.1 days": 144 * time.Minute, "1w1d": 8 * day,
		"1 s 250 ms": 1250 * time.Millisecond,
	} {
		if got, err := Parse(text); err != nil || got != want {
			t.Errorf("Parse(%q) = %v, %v; want %v", text, got, err, want)
		}
	}
	for _, text := range []string{"", "90", "1h30", "-5s", "1M", "1 month", "1,5h", "01:30", "soon", "99999999d", "15000w 15000w"} {
		if got, err := Parse(text); err == nil {
			t.Errorf("Parse(%q) = %v, want an error", text, got)
		}
	}
}

func TestRough(t *testing.T) {
	for want, d := range map[string]time.Duration{
		"0s": -time.Hour, "40s": 39600 * time.Millisecond, "14m": 14*time.Minute + 50*time.Second,
		"2h": 2 * time.Hour, "2h10m": 130 * time.Minute, "3d": 3 * day, "1d10h": 34 * time.Hour,
	} {
		if got := Rough(d); got != want {
			t.Errorf("Rough(%v) = %s, want %s", d, got, want)
		}
	}
}

func TestATimeIsReadWithAnyFormOfOffset(t *testing.T) {
	want := time.Date(2030, 1, 31, 8, 0, 0, 0, time.UTC)
	for _, text := range []string{
		"2030-01-31T08:00:00Z", "2030-01-31t08:00:00.000z", "2030-01-31T09:00:00+01:00", "2030-01-31T09:00:00+0100", "2030-01-31 09:00:00+01",
	} {
		if got, err := ParseTime(text); !got.Equal(want) {
			t.Errorf("%s gave %v, %v", text, got, err)
		}
	}
}

func TestAnExactDurationLeavesOutOnlyWhatIsZero(t *testing.T) {
	for _, text := range []string{"0s", "250ms", "10s", "1m", "10m", "1m30s", "1h", "1h5s", "1h10m", "744h"} {
		d, _ := Parse(text)
		if got := Exact(d); got != text {
			t.Errorf("%s gave %s", text, got)
		}
	}
}

func TestParsePast(t *testing.T) {
	now := time.Date(2030, 3, 1, 0, 30, 0, 0, time.FixedZone("", 3600))
	for text, want := range map[string]string{
		"2h": "2030-02-28T22:30:00+01:00", "1 day ago": "2030-02-28T00:30:00+01:00",
		"Today": "2030-03-01T00:00:00+01:00", "yesterday": "2030-02-28T00:00:00+01:00",
		"2030-01-31": "2030-01-31T00:00:00+01:00", "2030-01-31T09:00": "2030-01-31T09:00:00+01:00",
		"2030-01-31 09:00:05": "2030-01-31T09:00:05+01:00", "2030-01-31T09:00:00Z": "2030-01-31T09:00:00Z",
		"": "", "2030-02-30": "", "31/01/2030": "", "2030": "", "-2h": "", "soon": "", "09:00": "",
	} {
		got, err := ParsePast(text, now)
		if (err != nil) != (want == "") || err == nil && got.Format(time.RFC3339) != want {
			t.Errorf("%q gave %v and %v, want %q", text, got, err, want)
		}
	}
}
