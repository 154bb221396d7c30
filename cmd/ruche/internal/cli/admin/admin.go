// Package admin has the verbs that run and operate a cluster, and those that choose among saved clusters.
// No other verbs may open a node's data folder.
package admin

import (
	"context"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/cmdline"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/settings"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/stdio"
	"github.com/ruchehq/ruche/cmd/ruche/internal/demo"
	"github.com/ruchehq/ruche/cmd/ruche/internal/local"
	"github.com/ruchehq/ruche/cmd/ruche/internal/node"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
)

// Commands returns the "Clusters" section of the help, in order.
func Commands(s *session.Session) []*cobra.Command {
	return []*cobra.Command{
		cmdline.Without(cmdline.Standalone(demo.Command()), "config"),
		cmdline.Standalone(upCmd(s)), serviceCmd(s), uiCmd(s), cmdline.Standalone(serveCmd(s.Streams)),
		adminCmd(s), contextCmd(s), cmdline.Standalone(describeCmd(s), cmdline.WhereFlags...), cmdline.Standalone(versionCmd(s.Streams)),
	}
}

func adminCmd(s *session.Session) *cobra.Command {
	return cmdline.Family("admin", "Build a cluster node by node, and look after it",
		cmdline.Standalone(adminInitCmd(s)), cmdline.ClusterWide(adminInviteCmd(s)),
		cmdline.Standalone(adminJoinCmd(s), "timeout"), cmdline.ClusterWide(adminStatusCmd(s)),
		cmdline.ClusterWide(adminRemoveCmd(s)), cmdline.ClusterWide(adminTransferCmd(s)),
		cmdline.ClusterWide(adminUpgradeCmd(s)), cmdline.ClusterWide(adminBackupCmd(s)),
		cmdline.Standalone(adminRestoreCmd(s)), cmdline.ClusterWide(adminAdmitTokensCmd(s)), cmdline.ClusterWide(adminVerifyCmd(s)),
		cmdline.ClusterWide(adminRotateCACmd(s)),
		cmdline.Standalone(adminOperatorTokenCmd(s), "timeout"), adminSwarmCmd(s), adminLimitsCmd(s), adminReleaseCmd(s))
}

func nodeFlags(cmd *cobra.Command) *node.Settings {
	s := &node.Settings{}
	s.ClientAddr, s.PeerAddr = "127.0.0.1:7420", "127.0.0.1:7421"
	folderFlag(cmd, &s.DataDir)
	addressFlags(cmd, &s.Addresses)
	flags := cmd.Flags()
	flags.StringVar(&s.Name, "name", "", "the node's `name`, unique in its cluster")
	cmdline.FromEnvironment(flags, "name")
	cmdline.Require(cmd, "name")
	return s
}

func adminInitCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "init --data-dir FOLDER --name NAME",
		Short: "Create a cluster's first node, and the operator's token",
		Long: `Create a cluster's first node in an empty folder, and print the operator's token.
Then run the node with "ruche serve".

The cluster and the token are added to the saved context. If another cluster is
current there, it stays so. A context inside the node's folder is not given the
token. To save it on another machine, pipe --export to "ruche context import -".`,
		Example: `  ruche admin init --data-dir d1 --name n1
  ruche admin init --data-dir /var/lib/ruche --name n1 --client-addr 10.0.0.1:7420 --peer-addr 10.0.0.1:7421 --json`,
	}
	settings, export := nodeFlags(cmd), exportFlag(cmd)
	cmd.RunE = func(*cobra.Command, []string) error {
		founded, err := node.Init(*settings)
		if err != nil {
			return err
		}
		if *export {
			return exportCredentials(s, founded.Identity, founded.OperatorToken)
		}
		return printNewCluster(s, founded, settings.DataDir, "")
	}
	return cmd
}

// printNewCluster does not print a token that came from tokenFile.
func printNewCluster(s *session.Session, id node.Credentials, dataDir, tokenFile string) error {
	saveNode(s, id.Identity, dataDir, id.OperatorToken)
	fields := map[string]string{"clusterId": id.ClusterID, "url": id.URL}
	if tokenFile == "" {
		fields["operatorToken"] = id.OperatorToken
	}
	return s.Print(fields, func() {
		s.Out.Line("Created cluster %s. Run its node %s with:", id.ClusterID, id.Name)
		s.Out.Line("  %s", serveLine(s.Settings, dataDir))
		s.Out.BlankLine()
		s.Out.Line("To act as its operator from any shell (keep the token secret):")
		s.Out.Line("  export RUCHE_ENDPOINTS=%s  # add each node that joins, with commas between", output.Command(id.URL))
		if tokenFile == "" {
			s.Out.Line("  export RUCHE_TOKEN=%s", id.OperatorToken)
		} else {
			s.Out.Line("  export RUCHE_TOKEN_FILE=%s", output.Command(tokenFile))
		}
		if strings.HasPrefix(id.URL, "https:") {
			s.Out.Line("  export RUCHE_CA=%s  # on another machine, a copy of it", output.Command(caPath(dataDir)))
		}
	})
}

func caPath(dataDir string) string {
	if absolute, err := filepath.Abs(dataDir); err == nil {
		dataDir = absolute
	}
	return filepath.Join(dataDir, "ca.pem")
}

func adminInviteCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "invite",
		Short: "Let one new node join",
		Long:  `Print a token with which one new node can join. It holds the nodes' addresses and pins the cluster's CA.`,
		Example: `  ruche admin invite
  ruche admin invite --ttl 10m --json`,
	}
	ttl := cmd.Flags().Duration("ttl", time.Hour, "how long the invite is good for")
	cmd.RunE = s.Connected(session.OperatorOnly, func(ctx context.Context, c *client.Client, _ []string) error {
		token, expires, err := node.Invite(ctx, c, *ttl)
		return s.Reply(map[string]any{"token": token, "expireTime": expires.UTC()}, err, func() {
			s.Out.Line("%s", token)
			s.Notes.Line("It admits one node, until %s. On that node, run:", expires.Local().Format(time.DateTime))
			s.Notes.Line("  ruche admin join - --data-dir FOLDER --name NAME --client-addr HOST:PORT --peer-addr HOST:PORT " +
				"< FILE_WITH_THE_TOKEN")
		})
	})
	return cmd
}

func adminJoinCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "join TOKEN --data-dir FOLDER --name NAME",
		Short: "Add a node to a cluster, with an invite",
		Long: `Add a node to a cluster with a token from "ruche admin invite", or with - to read the
token from standard input. Then run the node with "ruche serve"; it votes once it
has caught up. A join that was cut short is safe to repeat.`,
		Example: `  ruche admin join - --data-dir d2 --name n2 --client-addr 127.0.0.1:7422 --peer-addr 127.0.0.1:7423 < invite.txt`,
	}
	settings := nodeFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		invite := args[0]
		if invite == stdio.Dash {
			invite, err = s.ReadDocument(cmd.Context(), stdio.Dash)
			if err != nil {
				return err
			}
		}
		ctx, cancel := context.WithTimeout(cmd.Context(), s.Timeout)
		defer cancel()
		id, err := node.Join(ctx, *settings, invite)
		if err != nil {
			return err
		}
		saveNode(s, id, settings.DataDir, "")
		return s.Print(map[string]string{"clusterId": id.ClusterID, "url": id.URL}, func() {
			s.Out.Line("Node %s has joined cluster %s. Run it with:", id.Name, id.ClusterID)
			s.Out.Line("  %s", serveLine(s.Settings, settings.DataDir))
		})
	}
	return cmd
}

func serveLine(cfg *settings.Settings, dataDir string) string {
	return cfg.CommandLine([]any{"serve", "--data-dir", dataDir}, "config")
}

func adminOperatorTokenCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "operator-token --data-dir FOLDER",
		Short: "Make a new operator's token, from a node's own machine",
		Long: `Print a new operator's token, and end the old one and every invite. It needs no token:
run it on the machine of a running node, as a user who can read that node's folder.

This gives the first token of a cluster that was started from a manifest. It waits for
that cluster to form. With --json it also prints the cluster's id and CA, and the node's URL.`,
		Example: "  ruche admin operator-token --data-dir /var/lib/ruche\n  ruche admin operator-token --data-dir /var/lib/ruche --json",
	}
	var dataDir string
	folderFlag(cmd, &dataDir)
	export := exportFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		ctx, cancel := context.WithTimeout(cmd.Context(), s.Timeout)
		defer cancel()
		made, err := node.NewOperatorToken(ctx, dataDir)
		if err != nil {
			return err
		}
		if err := local.KeepOperatorToken(dataDir, made.OperatorToken); err != nil {
			s.Notes.Line("warning: %v", err)
		}
		if *export {
			return exportCredentials(s, made.Identity, made.OperatorToken)
		}
		saveNode(s, made.Identity, dataDir, made.OperatorToken)
		fields := map[string]string{"operatorToken": made.OperatorToken, "clusterId": made.ClusterID, "url": made.URL, "ca": string(made.CA)}
		return s.Print(fields, func() {
			s.Out.Line("%s", made.OperatorToken)
			s.Notes.Line("This is now the only operator's token of cluster %s.", made.ClusterID)
		})
	}
	return cmd
}
