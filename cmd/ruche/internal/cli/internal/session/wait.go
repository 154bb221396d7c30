package session

import (
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
)

// Await repeats a request until it returns deliveries, so that a user may wait longer than one request can.
func Await[Res delivering](wait *durationpb.Duration, try func(*durationpb.Duration) (Res, error)) (Res, error) {
	var lost []*api.Loss
	for left := wait.AsDuration(); ; left -= MaxWait {
		res, err := try(durationpb.New(min(left, MaxWait)))
		if err != nil {
			return res, err
		}
		// The cluster reports each loss only once, so none may be dropped here.
		lost = append(lost, res.GetHeader().GetLost()...)
		if len(res.GetDeliveries()) > 0 || left <= MaxWait {
			res.GetHeader().Lost = lost
			return res, nil
		}
	}
}

type delivering interface {
	GetHeader() *api.Header
	GetDeliveries() []*api.Delivery
}

// MaxWait is the most that one request waits. A node allows a minute, but nginx gives up on a reply after just that long.
const MaxWait = 30 * time.Second
