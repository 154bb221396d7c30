package admin

import (
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cluster"
	"github.com/ruchehq/ruche/cmd/ruche/internal/backup"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/cmdline"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/settings"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/stdio"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/view"
	"github.com/ruchehq/ruche/cmd/ruche/internal/contexts"
	"github.com/ruchehq/ruche/cmd/ruche/internal/node"
	"github.com/ruchehq/ruche/internal/refuse"
)

func loadBackup(ctx context.Context, std *stdio.Streams, path, workDir string) (*cluster.State, backup.Summary, error) {
	source := std.Stdin
	if path != stdio.Dash {
		file, err := os.Open(path)
		if err != nil {
			return nil, backup.Summary{}, refuse.Invalid("cannot read the backup: %v", err)
		}
		defer file.Close()
		source = file
	}
	progress := newProgress(ctx, std, "loaded", sizeOf(source))
	defer progress.clear()
	state, summary, err := backup.Load(io.TeeReader(source, progress), workDir)
	switch {
	case err == nil:
		return state, summary, nil
	case ctx.Err() != nil:
		return nil, summary, ctx.Err()
	case cluster.IsEnvironmental(err):
		return nil, summary, fmt.Errorf("cannot load %s into %s: %w; the backup is not at fault, so use a folder that can be "+
			"written to and has room for it", stdio.SourceName(path), filepath.Dir(workDir), err)
	}
	return nil, summary, fmt.Errorf("%s cannot be restored: %w", stdio.SourceName(path), err)
}

// sizeOf returns 0 for a pipe.
func sizeOf(source io.Reader) uint64 {
	if file, isFile := source.(*os.File); isFile {
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
			return uint64(info.Size())
		}
	}
	return 0
}

func backupVerifyCmd(std *stdio.Streams) *cobra.Command {
	type verified struct {
		backup.Summary
		Agents   int `json:"agents"`
		Messages int `json:"messages"`
		Keys     int `json:"keys"`
	}
	return &cobra.Command{
		Use:   "verify FILE",
		Short: "Check that a backup can be restored",
		Long: `Load a backup as a restore would, and say what it holds. It needs no cluster. It needs as
much memory as a node, and as much room in $TMPDIR as a node's folder, which it then frees.`,
		Example: "  ruche admin backup verify ruche.backup\n  TMPDIR=/var/tmp ruche admin backup verify ruche.backup",
		RunE: func(cmd *cobra.Command, args []string) error {
			workDir, err := os.MkdirTemp("", "ruche-verify-")
			if err != nil {
				return err
			}
			defer os.RemoveAll(workDir)
			state, summary, err := loadBackup(cmd.Context(), std, args[0], workDir)
			if err != nil {
				return err
			}
			defer state.Close()
			v := verified{Summary: summary}
			v.Agents, v.Messages, v.Keys = state.Counts()
			return std.Print(v, func() {
				std.Out.Line("%s is whole: %s.", stdio.SourceName(args[0]), summary)
				std.Out.Line("Agents: %d. Messages: %d. Keys: %d.", v.Agents, v.Messages, v.Keys)
			})
		},
	}
}

func adminRestoreCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "restore FILE --data-dir FOLDER --name NAME",
		Short: "Create a new cluster from a backup",
		Long: `Create a new cluster's first node from a backup, in an empty folder. Then run it with
"ruche serve", and add the others with "ruche admin invite" and "join". The history
goes straight to that folder, so a restore needs only as much memory as a node.

The cluster has a new id, CA and operator's token. The backup's agent and enrolment tokens
are held, since some may have been revoked or rotated after it was taken. End those again,
then run "ruche admin admit-tokens". Leases end, and their work is offered again. Revisions
and epochs restart beyond any that the old cluster used.

After the quorum is lost for good, stop the nodes that are left, back each up with
"ruche admin backup FILE --data-dir FOLDER", and restore the one with the highest
epoch and, among those, the highest revision.`,
		Example: "  ruche admin restore ruche.backup --data-dir /var/lib/ruche --name n1 --client-addr 10.0.0.1:7420 --peer-addr 10.0.0.1:7421",
	}
	settings, export := nodeFlags(cmd), exportFlag(cmd)
	keepTokens := cmd.Flags().Bool("keep-tokens", false,
		"let the backup's agent and enrolment tokens work at once, even any that were revoked since")
	tokenFile := cmd.Flags().String("operator-token-file", "", "`file` of the operator's token, so that none is made or printed")
	cmdline.FromEnvironment(cmd.Flags(), "operator-token-file")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		var from backup.Summary
		founded, err := node.Restore(*settings, *keepTokens, *tokenFile, func(workDir string) (state *cluster.State, err error) {
			state, from, err = loadBackup(cmd.Context(), s.Streams, args[0], workDir)
			return state, err
		})
		if err != nil {
			return err
		}
		if !s.JSON && !*export {
			s.Out.Line("Restored %s.", from)
		}
		if *keepTokens {
			s.Notes.Line("warning: tokens that were revoked or rotated after the backup work again; end them once more")
		} else {
			s.Notes.Line("%s", view.TokensHeld+"ruche admin admit-tokens")
		}
		if *export && *tokenFile != "" {
			return exportCredentials(s, founded.Identity, "")
		}
		if *export {
			return exportCredentials(s, founded.Identity, founded.OperatorToken)
		}
		copySavedAgents(s.Settings, from.ClusterID, founded.ClusterID)
		return printNewCluster(s, founded, settings.DataDir, *tokenFile)
	}
	return cmd
}

func adminAdmitTokensCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "admit-tokens",
		Short: "Let the tokens of a restored backup work again",
		Long: `Let the agent and enrolment tokens that came with a restored backup work again, in every
swarm. First revoke or rotate any that were ended after the backup was taken: "ruche agent
list" and "ruche enrolment list" show those that are held.`,
		Example: "  ruche admin admit-tokens",
	}
	meta := cmdline.KeyFlag(cmd)
	cmd.RunE = s.Connected(session.OperatorOnly, func(ctx context.Context, c *client.Client, _ []string) error {
		res, err := c.AdmitTokens(ctx, &api.AdmitTokensRequest{Meta: meta})
		return s.Reply(res, err, func() {
			if res.Admitted {
				s.Out.Line("The backup's agent and enrolment tokens work again%s.", view.Replayed(res.Header))
			} else {
				s.Out.Line("No tokens were held.")
			}
		})
	})
	return cmd
}

// copySavedAgents gives a restored cluster the saved agents of the old one. If the old one was
// current, the restored one becomes current.
func copySavedAgents(cfg *settings.Settings, old, restored string) {
	// printNewCluster reports a context that cannot be written.
	_ = cfg.UpdateContext(func(known *contexts.Context) {
		if known.Clusters[old] != nil {
			maps.Copy(known.Ensure(restored).Agents, known.Clusters[old].Agents)
			known.Ensure(restored).Repositories = known.Clusters[old].Repositories
		}
		if known.Current == old {
			known.Current = restored
		}
	})
}
