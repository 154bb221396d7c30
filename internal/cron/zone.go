package cron

import (
	"fmt"
	"regexp"
	"sync"
	"time"
	_ "time/tzdata" // For a machine that has no time zone data of its own.

	"github.com/ruchehq/ruche/internal/refuse"
)

// maxZones is more than there are. Only a file system that ignores case could offer more names.
const maxZones = 1000

// zoneName leaves out the other files that a machine keeps with its zones, such as localtime.
var zoneName = regexp.MustCompile(`^([A-Z][\w+-]{0,31}(/[A-Z][\w+-]{0,31}){0,2})?$`)

// zones holds those that have been loaded, since loading one reads a file.
var zones = struct {
	sync.Mutex
	byName map[string]*time.Location
}{byName: map[string]*time.Location{}}

// loadZone refuses a name that would mean something else on another node.
func loadZone(name string) (*time.Location, error) {
	if name == "Local" || !zoneName.MatchString(name) {
		return nil, unknownZone(name)
	}
	zones.Lock()
	defer zones.Unlock()
	if zone := zones.byName[name]; zone != nil {
		return zone, nil
	}
	zone, err := time.LoadLocation(name)
	if err != nil {
		return nil, unknownZone(name)
	}
	if len(zones.byName) < maxZones {
		zones.byName[name] = zone
	}
	return zone, nil
}

func unknownZone(name string) error {
	return fmt.Errorf("the time zone %s is not known; give an IANA name such as Europe/Paris, or none for UTC", refuse.Quote(name))
}

// clockReading returns what the clocks of a time's zone show, as a time in UTC.
func clockReading(at time.Time) time.Time {
	_, offset := at.Zone()
	return at.UTC().Add(time.Duration(offset) * time.Second)
}

// offsetEnd returns a later time until which the zone keeps its offset, or the zero time if it does so for ever.
func offsetEnd(at time.Time) time.Time {
	_, end := at.ZoneBounds()
	if !end.IsZero() && !end.After(at) {
		// On the last day of a leap year, ZoneBounds can give the start of that day.
		return end.Add(24 * time.Hour)
	}
	return end
}
