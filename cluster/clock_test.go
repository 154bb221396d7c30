package cluster

import (
	"testing"
	"time"
)

func TestTheClockFollowsRealTimeButNotAFreeze(t *testing.T) {
	now := time.Now()
	c := clock{stamp: time.Hour, readAt: now}
	for _, step := range []struct{ real, want time.Duration }{
		{0, 0}, {clockInterval, clockInterval}, {time.Minute, 500 * time.Millisecond}, {time.Millisecond, time.Millisecond},
	} {
		before := c.stamp
		now = now.Add(step.real)
		c.advance(now)
		if c.stamp-before != step.want {
			t.Errorf("%v moved the clock by %v", step.real, c.stamp-before)
		}
	}
}

func TestOneWrongWallClockChangesNothing(t *testing.T) {
	const behind, expected, right, ahead = 1, 100, 105, 9000
	for name, test := range map[string]struct {
		heard  []int64
		voters int
		want   int64
	}{
		"one of three is ahead":          {[]int64{ahead, right, right}, 3, right},
		"one of three is behind":         {[]int64{right, behind, right}, 3, right},
		"one is down, and one is ahead":  {[]int64{ahead, right}, 3, right},
		"one is down, and one is behind": {[]int64{behind, right}, 3, expected},
		"one is down after an outage":    {[]int64{right, right}, 3, right},
		"only a wrong one is heard":      {[]int64{ahead}, 3, expected},
		"one of two is ahead":            {[]int64{ahead, right}, 2, right},
		"two of five are ahead":          {[]int64{ahead, ahead, right, right, right}, 5, right},
		"a single node":                  {[]int64{right}, 1, right},
	} {
		if got := medianOf(test.heard, test.voters, expected); got != test.want {
			t.Errorf("%s: got %d, want %d", name, got, test.want)
		}
	}
}

func TestTheClockResumesOnlyFromTheLastLeader(t *testing.T) {
	const previous, epoch = 5, 7
	for name, test := range map[string]struct {
		readings []clockReading
		want     time.Duration
	}{
		"the last epoch's":                 {[]clockReading{{4, 90}, {previous, 20}, {}}, 20},
		"only an earlier epoch's":          {[]clockReading{{4, 90}, {}}, 0},
		"its own, after a failed handover": {[]clockReading{{previous, 90}, {epoch, 30}}, 30},
	} {
		if got := readingToResume(test.readings, previous, epoch); got != test.want {
			t.Errorf("%s: got %v, want %v", name, got, test.want)
		}
	}
}
