package admin

import (
	"context"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/stdio"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
	"github.com/ruchehq/ruche/internal/build"
	"github.com/ruchehq/ruche/internal/store"
)

func describeCmd(s *session.Session) *cobra.Command {
	return &cobra.Command{
		Use:   "describe",
		Short: "Show a cluster's contract, operations and limits",
		Long:  "Show a cluster's contract, operations and limits. This needs no token, and grants nothing.",
		Example: `  ruche describe
  ruche describe --endpoints http://127.0.0.1:7422 --json`,
		RunE: s.Connected(session.NoToken, func(ctx context.Context, c *client.Client, _ []string) error {
			res, err := c.Describe(ctx, &api.DescribeRequest{})
			return s.Reply(res, err, func() { showContract(s.Out, res) })
		}),
	}
}

func showContract(out *output.Printer, res *api.DescribeResponse) {
	facts := output.Table{
		{"Cluster", res.Header.GetClusterId()}, {"Contract", res.Contract}, {"Schema", res.SchemaDigest},
		{"Features", output.Commas(res.Features)}, {"Authentication", res.Authentication}, {"Delivery", res.Delivery},
		{"Replay", res.Replay}, {"Unavailable", res.Unavailable},
	}
	for _, endpoint := range res.Endpoints {
		facts.Add("Node "+endpoint.Node, endpoint.Url)
	}
	operations := output.Table{{"OPERATION", "KIND", "CALLER", "GRANT"}}
	for _, op := range res.Operations {
		operations.Add(op.Name, op.Kind, op.Caller, op.Action)
	}
	out.Table(facts)
	out.BlankLine()
	out.Table(operations)
	out.BlankLine()
	out.Table(limitTable(res.Limits))
}

func versionCmd(std *stdio.Streams) *cobra.Command {
	return &cobra.Command{
		Use:     "version",
		Short:   "Show this build's version, data format and feature level",
		Long:    `Show this build's version, data format and feature level. "ruche admin status" shows the nodes'.`,
		Example: "  ruche version",
		RunE: func(*cobra.Command, []string) error {
			platform := runtime.GOOS + "/" + runtime.GOARCH
			return std.Print(map[string]any{
				"version": build.Version(), "contract": api.Contract, "format": store.Format, "level": store.Level,
				"go": runtime.Version(), "platform": platform,
			}, func() {
				std.Out.Line("ruche %s", build.Version())
				std.Out.Table(output.Table{
					{"Contract", api.Contract}, {"Data format", store.Format}, {"Feature level", store.Level},
					{"Built with", runtime.Version() + " for " + platform},
				})
			})
		},
	}
}
