package work

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/view"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
	"github.com/ruchehq/ruche/cmd/ruche/internal/pages"
)

// completeInputs adds the inputs that did not fit in the reply that gave these deliveries.
func completeInputs(ctx context.Context, c *client.Client, deliveries []*api.Delivery) error {
	for _, d := range deliveries {
		if d.InputsPageToken == "" {
			continue
		}
		rest, err := pages.All(ctx, c.ListInputs, &api.ListInputsRequest{DeliveryId: d.Id, Limit: 1000, PageToken: d.InputsPageToken})
		if err != nil {
			return err
		}
		d.Inputs, d.InputsPageToken = append(d.Inputs, rest.Inputs...), ""
	}
	return nil
}

// fetchInputs fills in the inputs of a message's deliveries, which only Fetch and Take give unasked.
func fetchInputs(ctx context.Context, c *client.Client, m *api.Message, deliveries []*api.Delivery) error {
	if supported, err := c.Supports(ctx, api.FeatureTaskTrees); !supported {
		return err
	}
	for _, d := range deliveries {
		// Inputs are prerequisites, or what an earlier attempt waited for.
		if len(m.GetAfter()) == 0 && d.Attempt <= 1 {
			continue
		}
		listed, err := pages.All(ctx, c.ListInputs, &api.ListInputsRequest{DeliveryId: d.Id, Limit: 1000})
		if err != nil {
			return err
		}
		d.Inputs = listed.Inputs
	}
	return nil
}

// showInputs prints each input in full, since a person may be about to approve it. Of those that have not ended, and so
// have nothing to show, it lists only the first few.
func showInputs(out *output.Printer, inputs []*api.Input) {
	const mostUnfinished = 10
	unfinished := 0
	for _, input := range inputs {
		if input.State != api.DeliveryState_DELIVERY_STATE_UNSPECIFIED && !input.State.HasEnded() {
			unfinished++
			if unfinished > mostUnfinished {
				continue
			}
		}
		name := fmt.Sprint("message ", input.MessageId)
		if input.Step != "" {
			name = fmt.Sprintf("%s (%s)", input.Step, name)
		}
		out.Line("  Input %s: %s", name, cmp.Or(output.Enum(input.State), "dropped"))
		out.Text(input.Result)
		view.ShowAttachments(out, input.Attachments)
	}
	if unfinished > mostUnfinished {
		out.Line("  Inputs that have not ended and are not listed: %d", unfinished-mostUnfinished)
	}
}

func headerList(headers map[string]string) string {
	return view.List(slices.Sorted(maps.Keys(headers)), func(name string) string { return name + "=" + headers[name] })
}
