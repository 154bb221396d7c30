package workload

import (
	"context"

	"github.com/ruchehq/ruche/api"
)

// sends sends to two readers at a time, under a key. It also sends old ones again, long after.
func (c *caller) sends() func(context.Context) {
	var sent []*api.SendRequest
	return func(ctx context.Context) {
		if len(sent) > 0 && c.oneIn(5) {
			c.call(ctx, sent[c.random.IntN(len(sent))])
			return
		}
		subject, first := c.unique(), c.random.IntN(len(readers))
		req := &api.SendRequest{
			Meta: &api.Meta{IdempotencyKey: subject}, Subject: subject, To: []string{readers[first], readers[(first+1)%len(readers)]},
		}
		// A refused send is never repeated, so that the checks can verify that it never applies.
		if op := c.callWithRetries(ctx, req); op.Err == nil || op.Unknown() {
			sent = append(sent, req)
		}
	}
}

// inbox fetches, marks some of what came, and moves the cursor.
func (c *caller) inbox() func(context.Context) {
	return func(ctx context.Context) {
		fetched, _ := c.call(ctx, &api.FetchRequest{Meta: c.meta(), Limit: 8}).Response.(*api.FetchResponse)
		if len(fetched.GetDeliveries()) == 0 {
			return
		}
		mark := &api.MarkRequest{Meta: c.meta(), State: api.DeliveryState_DELIVERY_STATE_READ + api.DeliveryState(c.random.IntN(2))}
		for _, d := range fetched.Deliveries {
			c.lastDelivery.Store(d.Id)
			if !c.oneIn(3) {
				mark.DeliveryIds = append(mark.DeliveryIds, d.Id)
			}
		}
		if len(mark.DeliveryIds) > 0 {
			c.call(ctx, mark)
		}
		if !c.oneIn(3) {
			c.call(ctx, &api.AdvanceCursorRequest{Meta: c.meta(), Sequence: fetched.Deliveries[len(fetched.Deliveries)-1].Sequence})
		}
	}
}

// foreignAcks acknowledges a delivery that most likely belongs to another agent.
func (c *caller) foreignAcks() func(context.Context) {
	return func(ctx context.Context) {
		c.call(ctx, &api.MarkRequest{DeliveryIds: []uint64{c.lastDelivery.Load()}, State: api.DeliveryState_DELIVERY_STATE_ACKNOWLEDGED})
	}
}
