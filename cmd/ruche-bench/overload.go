package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/pipeline"
	"github.com/ruchehq/ruche/internal/sleep"
)

const (
	overloadFactor = 10
	floodStreams   = 8
	// maxUnanswered bounds this program's own memory. It is several times what a node will queue.
	maxUnanswered = 200_000
	floodedLeases = 100
	floodedTTL    = 5 * time.Second
)

type overloadReport struct {
	Setting          setting `json:"setting"`
	Seconds          float64 `json:"seconds"`
	Capacity         float64 `json:"capacity_per_second"`
	Offered          float64 `json:"offered_per_second"`
	Accepted         float64 `json:"accepted_per_second"`
	Overloaded       float64 `json:"overloaded_per_second"`
	OtherRefusals    int64   `json:"other_refusals"`
	ResidentEarlyMiB float64 `json:"resident_first_half_mib"`
	ResidentLateMiB  float64 `json:"resident_second_half_mib"`
	Leases           int     `json:"leases"`
	LeasesLapsed     int     `json:"leases_lapsed"`
	Elections        uint64  `json:"elections"`
}

func (b *bench) overloadCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "overload",
		Short: "Offer Ruche ten times what it can take, while agents renew their leases",
		Args:  cobra.NoArgs,
		RunE: b.runE(func(ctx context.Context) (report, error) {
			o := &overloadReport{Setting: b.setting(ctx), Leases: floodedLeases}
			return o, b.withRuche(ctx, func(r *ruche) error { return o.measure(ctx, r, b.quickDuration(time.Minute)) })
		}),
	}
}

// flood is open-loop callers that never retry.
type flood struct {
	links                                []*pipeline.Link
	sent, accepted, overloaded, refusals atomic.Int64
}

func (r *ruche) newFlood(ctx context.Context) (*flood, error) {
	f := &flood{}
	for range floodStreams {
		link, err := pipeline.Dial(ctx, &http.Client{Transport: pipeline.NewTransport(time.Minute)}, r.urls[r.leader], r.defaultAgent.token)
		if err != nil {
			return nil, err
		}
		f.links = append(f.links, link)
	}
	return f, nil
}

func (f *flood) answered(reply *api.PipelineReply) {
	switch reply.Error.GetReason() {
	case "":
		f.accepted.Add(1)
	case api.ReasonOverloaded:
		f.overloaded.Add(1)
	default:
		f.refusals.Add(1)
	}
}

func (f *flood) unanswered() int64 {
	return f.sent.Load() - f.accepted.Load() - f.overloaded.Load() - f.refusals.Load()
}

// run offers calls at a rate, as far as the node reads them, and waits for their answers.
func (f *flood) run(ctx context.Context, request []byte, rate float64, duration time.Duration) error {
	for start := time.Now(); time.Since(start) < duration && sleep.For(ctx, time.Millisecond); {
		for due := int64(rate * time.Since(start).Seconds()); f.sent.Load() < due && f.unanswered() < maxUnanswered; {
			f.links[f.sent.Add(1)%floodStreams].Call(&api.PipelineCall{Operation: "Send", Request: request}, f.answered)
		}
	}
	return eventually(ctx, "the last answers", func(context.Context) error { return expect("the count unanswered", f.unanswered(), 0) })
}

func (o *overloadReport) measure(ctx context.Context, r *ruche, duration time.Duration) error {
	agents, err := r.newFleet(ctx, floodedLeases)
	defer agents.close()
	if err != nil {
		return err
	}
	lapsed, err := agents.lease(ctx, floodedTTL)
	if err != nil {
		return err
	}
	// These messages expire and are dropped within seconds, so the nodes' memory shows only their request queues.
	send := &api.SendRequest{To: []string{"queue:flood"}, Body: valueOf(0, 0), ExpiresIn: durationpb.New(time.Second)}
	request, err := proto.Marshal(send)
	err = cmp.Or(err, r.retainFor(ctx, time.Second))
	if err != nil {
		return err
	}
	baseline, err := newLoad(job{call: func(ctx context.Context, _, _ int) error {
		_, err := r.defaultAgent.Send(ctx, send)
		return err
	}}, maxCallers).runFor(ctx, duration/6)
	if err != nil {
		return err
	}
	f, err := r.newFlood(ctx)
	if err != nil {
		return err
	}
	start := time.Now()
	w, err := r.watch(ctx, duration/60, func() error { return f.run(ctx, request, overloadFactor*baseline.rate(), duration) })
	if err != nil {
		return err
	}
	o.Seconds, o.Capacity = time.Since(start).Seconds(), baseline.rate()
	o.Offered, o.OtherRefusals = float64(f.sent.Load())/duration.Seconds(), f.refusals.Load()
	o.Accepted, o.Overloaded = float64(f.accepted.Load())/o.Seconds, float64(f.overloaded.Load())/o.Seconds
	o.ResidentEarlyMiB, o.ResidentLateMiB = w.part(0, 2).ResidentMiB, w.part(1, 2).ResidentMiB
	o.LeasesLapsed, o.Elections = lapsed(), w.elections
	return nil
}

func (o *overloadReport) print(w io.Writer) {
	fmt.Fprintf(w, "%v\n\n", o.Setting)
	table(w,
		fmt.Sprintf("Capacity\t%.0f sends a second", o.Capacity),
		fmt.Sprintf("Offered\t%.0f a second, %.1f times that, for %.0f s", o.Offered, o.Offered/o.Capacity, o.Seconds),
		fmt.Sprintf("Accepted\t%.0f a second", o.Accepted),
		fmt.Sprintf("OVERLOADED\t%.0f a second", o.Overloaded),
		fmt.Sprintf("Other refusals\t%d", o.OtherRefusals),
		fmt.Sprintf("Peak memory\t%.0f MiB in the first half, %.0f MiB in the second", o.ResidentEarlyMiB, o.ResidentLateMiB),
		fmt.Sprintf("Leases lapsed\t%d of %d", o.LeasesLapsed, o.Leases),
		fmt.Sprintf("Elections\t%d", o.Elections))
}
