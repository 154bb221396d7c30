package workload

import (
	"context"
	"fmt"

	"github.com/ruchehq/ruche/api"
)

const (
	// callsInGroup keeps each group's history short enough to check and to read.
	callsInGroup = 400
	liveGroups   = 5
)

// registers reads and swaps pairs of keys, singly and together. No two writes have the same value.
func (c *caller) registers() func(context.Context) {
	revisions, last := map[string]uint64{}, ""
	learn := func(entries ...*api.Entry) {
		for _, entry := range entries {
			revisions[entry.GetKey()] = entry.GetRevision()
		}
	}
	put := func(key, value string) *api.PutRequest {
		return &api.PutRequest{Key: key, Value: value, Parent: new(revisions[key])}
	}
	return func(ctx context.Context) {
		generation := c.registerCalls.Add(1) / (liveGroups * callsInGroup)
		group := fmt.Sprint(RegisterPrefix, liveGroups*generation+c.random.Int64N(liveGroups), "/")
		key, value, meta, send := group+string("ab"[c.random.IntN(2)]), c.unique(), c.meta(), c.call
		if c.oneIn(2) {
			meta.IdempotencyKey, send = value, c.callWithRetries
		}
		choice := c.random.IntN(10)
		if c.oneIn(2) && last != "" {
			// Reuse the last key half the time, so that some compare-and-swaps succeed.
			group, key = last[:len(last)-1], last
		}
		last = key
		switch {
		case choice < 4:
			res, _ := c.call(ctx, &api.GetRequest{Meta: c.meta(), Key: key}).Response.(*api.GetResponse)
			learn(res.GetEntry())
		case choice < 6:
			res, _ := c.call(ctx, &api.ListKeysRequest{Meta: c.meta(), Prefix: group, Values: true}).Response.(*api.ListKeysResponse)
			learn(res.GetEntries()...)
		case choice < 9:
			req := put(key, value)
			req.Meta = meta
			res, _ := send(ctx, req).Response.(*api.PutResponse)
			learn(res.GetEntry())
		default:
			res, _ := send(ctx, &api.CommitRequest{Meta: meta, Steps: []*api.Step{
				{Step: &api.Step_Put{Put: put(group+"a", value)}}, {Step: &api.Step_Put{Put: put(group+"b", value)}},
			}}).Response.(*api.CommitResponse)
			for _, result := range res.GetResults() {
				learn(result.GetPut().GetEntry())
			}
		}
	}
}
