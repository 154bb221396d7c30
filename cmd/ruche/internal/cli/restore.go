package cli

import (
	"fmt"
	"maps"
	"os"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/cmd/ruche/internal/backup"
	"github.com/ruchehq/ruche/cmd/ruche/internal/node"
	"github.com/ruchehq/ruche/cmd/ruche/internal/saved"
	"github.com/ruchehq/ruche/fsm"
	"github.com/ruchehq/ruche/internal/refuse"
)

func (a *app) loadBackup(path string) (fsm.Machine, backup.Summary, error) {
	source := a.stdin
	if path != stdinPath {
		file, err := os.Open(path)
		if err != nil {
			return nil, backup.Summary{}, refuse.Invalid("cannot read the backup: %v", err)
		}
		defer file.Close()
		source = file
	}
	state, summary, err := backup.Load(source)
	if err != nil {
		err = fmt.Errorf("%s cannot be restored: %w", sourceName(path), err)
	}
	return state, summary, err
}

func (a *app) backupVerify() *cobra.Command {
	type verified struct {
		backup.Summary
		Agents   int `json:"agents"`
		Messages int `json:"messages"`
		Keys     int `json:"keys"`
	}
	return &cobra.Command{
		Use:               "verify FILE",
		Short:             "Check that a backup can be restored",
		Long:              "Load a backup as a restore would, and say what it holds. It needs no cluster, and as much memory as a node.",
		Example:           "  ruche admin backup verify ruche.backup",
		ValidArgsFunction: completeFiles,
		RunE: func(_ *cobra.Command, args []string) error {
			state, summary, err := a.loadBackup(args[0])
			if err != nil {
				return err
			}
			v := verified{Summary: summary}
			v.Agents, v.Messages, v.Keys = state.Counts()
			return a.print(v, func() {
				a.out.Line("%s is whole: %s.", sourceName(args[0]), summary)
				a.out.Line("Agents: %d. Messages: %d. Keys: %d.", v.Agents, v.Messages, v.Keys)
			})
		},
	}
}

func (a *app) adminRestore() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "restore FILE --data-dir FOLDER --name NAME",
		Short: "Create a new cluster from a backup",
		Long: `Create a new cluster's first node from a backup, in an empty folder. Then run it with
"ruche serve", and add the others with "ruche admin invite" and "join".

The cluster has a new id, CA and operator's token. Agents keep their tokens, so revoke
again any that were revoked or rotated after the backup. Leases end, and their work is
offered again. Revisions and epochs restart beyond any that the old cluster used.

After the quorum is lost for good, stop the nodes that are left, back each up with
"ruche admin backup FILE --data-dir FOLDER", and restore the one with the highest
epoch and, among those, the highest revision.`,
		Example:           "  ruche admin restore ruche.backup --data-dir /var/lib/ruche --name n1 --client-addr 10.0.0.1:7420 --peer-addr 10.0.0.1:7421",
		ValidArgsFunction: completeFiles,
	}
	settings := nodeFlags(cmd)
	keepTokens := cmd.Flags().Bool("keep-tokens", false, "let the backup's agent and enrolment tokens work at once, even any that were revoked since")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		var from backup.Summary
		founded, err := node.Restore(*settings, *keepTokens, func() (state fsm.Machine, err error) {
			state, from, err = a.loadBackup(args[0])
			return state, err
		})
		if err != nil {
			return err
		}
		a.inherit(from.ClusterID, founded.ClusterID)
		if !a.json {
			a.out.Line("Restored %s.", from)
		}
		a.notes.Line("warning: tokens that were revoked or rotated after the backup work again; end them once more")
		return a.announceFounding(founded, settings.DataDir)
	}
	return cmd
}

// inherit gives a restored cluster the saved agents of the old one, and its place as the current one.
func (a *app) inherit(old, restored string) {
	// announceFounding reports a context that cannot be written.
	_ = a.updateContext(func(known *saved.Context) {
		if known.Clusters[old] != nil {
			maps.Copy(known.Ensure(restored).Agents, known.Clusters[old].Agents)
			known.Ensure(restored).Repositories = known.Clusters[old].Repositories
		}
		if known.Current == old {
			known.Current = restored
		}
	})
}
