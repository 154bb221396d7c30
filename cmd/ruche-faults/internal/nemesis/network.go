package nemesis

import (
	"errors"
	"time"

	"github.com/ruchehq/ruche/cmd/ruche-faults/internal/rig"
)

// In a partition's shape, members are numbered from the coordinator, which is 0.
var networkFaults = []Fault{
	{Name: "isolate", About: "cut the coordinator off", family: "network", inject: partition(func(from, to, _ int) bool {
		return from == 0 || to == 0
	})},
	{Name: "split", About: "cut off a minority with the coordinator in it", family: "network", inject: partition(func(from, to, n int) bool {
		return (from < n/2) != (to < n/2)
	})},
	{Name: "mute", About: "one way: nobody hears the coordinator", family: "network", inject: partition(func(from, _, _ int) bool {
		return from == 0
	})},
	{Name: "deafen", About: "one way: the coordinator hears nobody", family: "network", inject: partition(func(_, to, _ int) bool {
		return to == 0
	})},
	{Name: "bridge", About: "two halves that only one node joins", family: "network", inject: partition(func(from, to, n int) bool {
		return from != n/2 && to != n/2 && (from < n/2) != (to < n/2)
	})},
	{Name: "ring", About: "each node reaches only its neighbours; of three, only the next", family: "network", inject: partition(ring)},
	{
		Name: "lag", About: "cut a follower off until it needs a snapshot, and fray the network while that comes",
		family: "network", inject: lag,
	},
	{Name: "fray-peers", About: "delay, drop and repeat what nodes send each other", family: "network", inject: degrade},
	{Name: "fray-clients", About: "delay, drop and repeat clients' requests and replies", family: "clients", inject: degradeClients},
}

func degradeClients(s *injection) (string, error) {
	s.load.Degrade(true)
	defer s.load.Degrade(false)
	s.wait()
	return "callers", nil
}

func lag(s *injection) (string, error) {
	s.duration += time.Second
	hit, err := partition(func(from, to, n int) bool { return from == n-1 || to == n-1 })(s)
	s.duration = time.Second / 2
	_, degradeErr := degrade(s)
	return hit, errors.Join(err, degradeErr)
}

func degrade(s *injection) (string, error) {
	err := s.Network.Degrade()
	s.wait()
	return slots(s.members), errors.Join(err, s.Network.Heal())
}

func ring(from, to, n int) bool {
	return to != (from+1)%n && (n <= 3 || from != (to+1)%n)
}

func partition(isCut func(from, to, nodes int) bool) func(*injection) (string, error) {
	return func(s *injection) (string, error) {
		cuts, err := cut(s.Network, s.members, isCut)
		s.wait()
		err = errors.Join(err, s.Network.Heal())
		if cuts == 0 {
			return "", err
		}
		return slots(s.members), err
	}
}

func cut(network rig.Network, nodes []*rig.Node, isCut func(from, to, nodes int) bool) (cuts int, err error) {
	for i, from := range nodes {
		for j, to := range nodes {
			if i != j && isCut(i, j, len(nodes)) {
				cuts++
				err = errors.Join(err, network.Cut(from, to))
			}
		}
	}
	return cuts, err
}
