package cli

import (
	"errors"

	"github.com/hashicorp/go-hclog"
	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/cmd/ruche/internal/node"
)

func (a *app) serve() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "serve --data-dir FOLDER",
		Short: "Run one node",
		Long: `Run the node in a data folder until SIGINT or SIGTERM, and log to standard error.

It never creates a cluster. Prepare the folder with "ruche admin init" for a
cluster's first node, or with "ruche admin join" for each of the others.`,
		Example: `  ruche serve --data-dir /var/lib/ruche
  ruche serve --data-dir /var/lib/ruche --client-listen 0.0.0.0:7420 --log-level debug`,
	}
	var options node.ServeOptions
	folderFlags(cmd, &options.DataDir, &options.ClientListen, &options.PeerListen)
	level := logLevelFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		options.Logger = hclog.New(&hclog.LoggerOptions{Output: cmd.ErrOrStderr(), Level: *level, JSONFormat: a.json})
		return node.Serve(cmd.Context(), options)
	}
	return cmd
}

// folderFlags adds the flags that preparing a node and running it have in common.
func folderFlags(cmd *cobra.Command, dataDir, clientListen, peerListen *string) {
	flags := cmd.Flags()
	flags.StringVar(dataDir, "data-dir", "", "the node's `folder`")
	flags.StringVar(clientListen, "client-listen", "", "`host:port` to listen on for clients, if not the advertised one")
	flags.StringVar(peerListen, "peer-listen", "", "`host:port` to listen on for other nodes, if not the advertised one")
	fromEnvironment(flags, "data-dir", "client-listen", "peer-listen")
	require(cmd, "data-dir")
}

func logLevelFlag(cmd *cobra.Command) *hclog.Level {
	level := hclog.Info
	cmd.Flags().Func("log-level", "`level`: trace, debug, info (the default), warn, error or off", func(text string) error {
		if level = hclog.LevelFromString(text); level == hclog.NoLevel {
			return errors.New("choose trace, debug, info, warn, error or off")
		}
		return nil
	})
	fromEnvironment(cmd.Flags(), "log-level")
	return &level
}
