package admin

import (
	"errors"
	"strings"

	"github.com/hashicorp/go-hclog"
	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/cmdline"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/stdio"
	"github.com/ruchehq/ruche/cmd/ruche/internal/node"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
	"github.com/ruchehq/ruche/internal/refuse"
)

func serveCmd(std *stdio.Streams) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "serve --data-dir FOLDER",
		Short: "Run one node",
		Long: `Run the node in a data folder, and log to standard error. On SIGTERM or SIGINT it hands
over the lead, finishes the calls in flight, and exits with 0.

With --cluster-secret-file, every node gets the same command every time, but for its own
name and addresses. Empty nodes form a cluster once the first --bootstrap-expect of --peers
have all answered that they are empty. An empty or removed node that finds a cluster joins it.

Without that flag it never creates a cluster. Prepare the folder with "ruche admin init"
for a cluster's first node, or with "ruche admin join" for each of the others.

The folder keeps the node's addresses. To move the node, give new ones here. If all
have moved, also give each the new peer address of another as --peers.`,
		Example: `  ruche serve --data-dir /var/lib/ruche
  ruche serve --data-dir /var/lib/ruche --log-format json --client-listen 0.0.0.0:7420
  ruche serve --data-dir /var/lib/ruche --client-addr 10.0.0.9:7420 --peer-addr 10.0.0.9:7421
  ruche serve --data-dir /data --name m1 --client-addr m1:7420 --peer-addr m1:7421 ` +
			`--peers m1:7421,m2:7421,m3:7421 --bootstrap-expect 3 --cluster-secret-file secret`,
	}
	options := node.ServeOptions{MinFree: node.DefaultMinFree, Drain: true}
	folderFlag(cmd, &options.DataDir)
	addressFlags(cmd, &options.Addresses)
	flags := cmd.Flags()
	flags.StringVar(&options.Name, "name", "", "the node's `name`; a folder whose node has another is refused")
	flags.StringSliceVar(&options.Seeds, "peers", nil, "peer `addresses` of the nodes, for --cluster-secret-file or if all have moved")
	flags.StringVar(&options.SecretFile, "cluster-secret-file", "", "`file` of the secret with which nodes form and join the cluster")
	flags.IntVar(&options.Expect, "bootstrap-expect", 0, "`number` of --peers, from the first, that form the cluster; 0 only to join one")
	flags.StringVar(&options.OperatorTokenFile, "operator-token-file", "", "`file` of the operator's token for a cluster that these nodes form")
	flags.StringSliceVar(&options.TLSNames, "tls-names", nil, "further host `names` and addresses for the cluster's own certificate")
	flags.StringVar(&options.CertFile, "tls-cert", "", "PEM `file` of a certificate for the client port, in place of the cluster's own")
	flags.StringVar(&options.KeyFile, "tls-key", "", "PEM `file` of its key; both are read again when they change")
	flags.StringSliceVar(&options.Proxy.PublicURLs, "public-url", nil, "`URL` of a proxy in front of the node, which the console needs; may be repeated")
	flags.BoolVar(&options.Proxy.EndsTLS, "proxy-ends-tls", false, "serve plain HTTP on the client port, which only that proxy may be able to reach")
	cmdline.FromEnvironment(flags, "public-url", "proxy-ends-tls")
	sizeFlag(cmd, &options.MinFree, "min-free", "`size` of the disk room below which new data is refused (default 256MiB); 0 for no check")
	sizeFlag(cmd, &options.SnapshotAfter, "snapshot-after", "least `size` by which the log grows between snapshots (default 8MiB)")
	flags.DurationVar(&options.VerifyEvery, "verify-every", node.DefaultVerifyEvery, "how often the nodes compare their states; 0 for never")
	flags.Func("log-format", "`format`: text (the default) or json", func(text string) error {
		if text != "text" && text != "json" {
			return errors.New("choose text or json")
		}
		// This also makes the final error JSON.
		std.JSON = std.JSON || text == "json"
		return nil
	})
	cmdline.FromEnvironment(flags, "name", "peers", "tls-cert", "tls-key", "min-free", "snapshot-after", "verify-every", "log-format")
	cmdline.FromEnvironment(flags, "cluster-secret-file", "bootstrap-expect", "operator-token-file", "tls-names")
	level := logLevelFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if options.VerifyEvery < 0 {
			return refuse.Invalid("--verify-every is %v; give 0 or more", options.VerifyEvery)
		}
		// People put a space after each comma.
		options.Seeds = cmdline.NamesIn(strings.Join(options.Seeds, ","))
		options.TLSNames = cmdline.NamesIn(strings.Join(options.TLSNames, ","))
		options.Logger = hclog.New(&hclog.LoggerOptions{Output: output.Filter(cmd.ErrOrStderr()), Level: *level, JSONFormat: std.JSON})
		return node.Serve(cmd.Context(), options)
	}
	return cmd
}

func sizeFlag(cmd *cobra.Command, bytes *uint64, name, usage string) {
	cmd.Flags().Func(name, usage, func(text string) (err error) {
		*bytes, err = parseCount(text, true)
		return err
	})
}

func folderFlag(cmd *cobra.Command, dataDir *string) {
	cmd.Flags().StringVar(dataDir, "data-dir", "", "the node's `folder`")
	cmdline.FromEnvironment(cmd.Flags(), "data-dir")
	cmdline.Require(cmd, "data-dir")
}

// addressFlags adds the address flags, with the present values as defaults.
func addressFlags(cmd *cobra.Command, to *node.Addresses) {
	flags := cmd.Flags()
	flags.StringVar(&to.ClientAddr, "client-addr", to.ClientAddr, "`host:port` at which clients reach the node")
	flags.StringVar(&to.PeerAddr, "peer-addr", to.PeerAddr, "`host:port` at which other nodes reach it")
	flags.StringVar(&to.ClientListen, "client-listen", "", "`host:port` to listen on for clients, if not the advertised one")
	flags.StringVar(&to.PeerListen, "peer-listen", "", "`host:port` to listen on for other nodes, if not the advertised one")
	cmdline.FromEnvironment(flags, "client-addr", "peer-addr", "client-listen", "peer-listen")
}

func logLevelFlag(cmd *cobra.Command) *hclog.Level {
	level := hclog.Info
	cmd.Flags().Func("log-level", "`level`: trace, debug, info (the default), warn, error or off", func(text string) error {
		level = hclog.LevelFromString(text)
		if level == hclog.NoLevel {
			return errors.New("choose trace, debug, info, warn, error or off")
		}
		return nil
	})
	cmdline.FromEnvironment(cmd.Flags(), "log-level")
	return &level
}
