package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
)

func (a *app) describe() *cobra.Command {
	return &cobra.Command{
		Use:   "describe",
		Short: "Show a cluster's contract, operations and limits",
		Long:  "Show a cluster's contract, operations and limits. This needs no token, and grants nothing.",
		Example: `  ruche describe
  ruche describe --endpoints http://127.0.0.1:7422 --json`,
		RunE: a.connected(noToken, func(ctx context.Context, c *client.Client, _ []string) error {
			res, err := c.Describe(ctx, &api.DescribeRequest{})
			if err != nil {
				return err
			}
			return a.print(res, func() { a.showContract(res) })
		}),
	}
}

func (a *app) showContract(res *api.DescribeResponse) {
	facts := output.Table{
		{"Cluster", res.Header.GetClusterId()}, {"Contract", res.Contract}, {"Schema", res.SchemaDigest},
		{"Features", commas(res.Features)}, {"Authentication", res.Authentication}, {"Delivery", res.Delivery},
		{"Replay", res.Replay}, {"Unavailable", res.Unavailable},
	}
	for _, endpoint := range res.Endpoints {
		facts.Add("Node "+endpoint.Node, endpoint.Url)
	}
	operations := output.Table{{"OPERATION", "KIND", "CALLER", "GRANT"}}
	for _, op := range res.Operations {
		operations.Add(op.Name, op.Kind, op.Caller, op.Action)
	}
	a.out.Table(facts)
	a.out.Gap()
	a.out.Table(operations)
	a.out.Gap()
	a.out.Table(limitTable(res.Limits))
}
