package node

import (
	"context"
	"errors"
	"net/netip"
	"strings"
	"testing"
)

func TestANodeListensWhereOthersReachIt(t *testing.T) {
	for _, test := range []struct{ addr, resolvesTo, want string }{
		{"debian:7420", "127.0.1.1", ":7420"},
		{"debian:7420", "::ffff:127.0.1.1", ":7420"},
		{"cloud.example.org:7420", "::1 127.0.0.1", ":7420"},
		{"both:7420", "10.0.0.1 127.0.1.1", ":7420"},
		{"localhost-2:7420", "127.0.1.1", ":7420"},
		{"m1:7420", "10.0.0.1", "m1:7420"},
		{"unknown:7420", "", "unknown:7420"},
		{"127.0.1.1:7420", "127.0.1.1", "127.0.1.1:7420"},
		{"[::1]:7420", "::1", "[::1]:7420"},
		{"localhost:7420", "127.0.0.1", "localhost:7420"},
		{"LocalHost.:7420", "127.0.0.1", "LocalHost.:7420"},
		{"n1.localhost:7420", "127.0.0.1", "n1.localhost:7420"},
		{"localhost.localdomain:7420", "127.0.0.1", "localhost.localdomain:7420"},
		{"ip6-localhost:7420", "::1", "ip6-localhost:7420"},
	} {
		lookup := func(context.Context, string, string) (found []netip.Addr, err error) {
			for _, text := range strings.Fields(test.resolvesTo) {
				found = append(found, netip.MustParseAddr(text))
			}
			if found == nil {
				return nil, errors.New("no such host")
			}
			return found, nil
		}
		if got := reachable(t.Context(), lookup, test.addr); got != test.want {
			t.Errorf("%s, which is %s, gave %s, want %s", test.addr, test.resolvesTo, got, test.want)
		}
	}
}
