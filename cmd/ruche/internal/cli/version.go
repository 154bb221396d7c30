package cli

import (
	"runtime"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
	"github.com/ruchehq/ruche/internal/build"
	"github.com/ruchehq/ruche/internal/store"
)

func (a *app) version() *cobra.Command {
	return &cobra.Command{
		Use:     "version",
		Short:   "Show this build's version, data format and feature level",
		Long:    `Show this build's version, data format and feature level. "ruche admin status" shows the nodes'.`,
		Example: "  ruche version",
		RunE: func(*cobra.Command, []string) error {
			platform := runtime.GOOS + "/" + runtime.GOARCH
			return a.print(map[string]any{
				"version": build.Version(), "contract": api.Contract, "format": store.Format, "level": store.Level,
				"go": runtime.Version(), "platform": platform,
			}, func() {
				a.out.Line("ruche %s", build.Version())
				a.out.Table(output.Table{
					{"Contract", api.Contract}, {"Data format", store.Format}, {"Feature level", store.Level},
					{"Built with", runtime.Version() + " for " + platform},
				})
			})
		},
	}
}
