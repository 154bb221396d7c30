// Package activity describes whether a lease's holder is making progress, in the same words for people and models. It calls no cluster.
package activity

import (
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ruchehq/ruche/api"
)

// Of says what a lease's holder is doing. onlyClaims is the text for a lease with claims and no work,
// and since formats the time of the last progress.
func Of(lease *api.Lease, stalled time.Duration, onlyClaims string, since func(*timestamppb.Timestamp) string) string {
	switch {
	case lease.Work+lease.Claims == 0:
		return "alive, idle"
	case lease.Work == 0:
		return onlyClaims
	case lease.StalledFor.AsDuration() >= stalled:
		return "alive, no progress since " + since(timestamppb.New(time.Now().Add(-lease.StalledFor.AsDuration())))
	}
	return "making progress"
}
