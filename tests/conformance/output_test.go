//go:build system && unix

package conformance

import (
	"strings"
	"testing"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/tests/conformance/internal/relay"
)

func TestOutputArrivesWholeAndOnce(t *testing.T) {
	forEachClient(t, func(s *scene) {
		sent := s.sendTask("")
		a := s.connect().work(nil)
		r := a.nextRun(sent)
		a.relay.Follow(loseFirstReplies())
		following := a.start("follow", fields{"delivery": decimal(sent.deliveryID)})

		// Output is live: it arrives while the handler runs, with no flush.
		r.do("write", fields{"text": "é"})
		s.eventually("the first output arrives", func() bool { return sent.record().OutputBytes > 0 })
		// This is more than one append can hold. Its characters straddle every limit in bytes or in UTF-16 units that is a power of two.
		long := "x" + strings.Repeat("🐝", 300_000)
		r.do("write", fields{"text": long})
		r.do("write", fields{"text": "the end"})
		r.end("complete", "done")

		sent.awaitResult("done")
		want := digestOf([]byte("é" + long + "the end"))
		equal(s, "the digest of the output", digestOf([]byte(sent.output())), want)
		equal(s, "the digest of the output that was followed", digestOf([]byte(a.succeeds("follow", following).Text)), want)
		a.checkFaulted(3)
	})
}

func TestOutputOutlastsTheClientsTimeout(t *testing.T) {
	const timeout = 3
	isAppend := relay.Op("AppendOutput")
	forEachClient(t, func(s *scene) {
		sent := s.sendTask("")
		a := s.connectWith(s.subject, timeout).work(nil)
		r := a.nextRun(sent)
		// The append applies, and its call ends with no outcome. Only its offset makes a new call safe.
		a.relay.Follow(relay.Next(isAppend, loseReply).Else(relay.Every(isAppend, relay.Fault{Refuse: api.ReasonNoCoordinator})))
		r.do("write", fields{"text": "once, "})
		a.awaitRetriesFor(timeout+1, isAppend)
		a.relay.Follow(nil)
		r.do("write", fields{"text": "and the rest"})
		r.end("complete", "done")
		sent.awaitResult("done")
		equal(s, "the output", sent.output(), "once, and the rest")
	})
}
