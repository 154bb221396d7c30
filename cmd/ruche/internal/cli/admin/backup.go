package admin

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cluster"
	"github.com/ruchehq/ruche/cmd/ruche/internal/backup"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/cmdline"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/stdio"
	"github.com/ruchehq/ruche/cmd/ruche/internal/exit"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
	"github.com/ruchehq/ruche/internal/refuse"
)

func adminBackupCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "backup FILE",
		Short: "Save the cluster's whole state to a file",
		Long: `Save the cluster's whole state and history to a file, or with - to standard output. It
holds every write that was acknowledged before the command began. The file is checked
as it arrives, and replaces only an earlier backup of the same cluster. It is not
compressed, so it can be larger than a node's folder.

With --data-dir it needs no cluster and no token, and reads a stopped node's folder.

A backup holds every message, value and attachment in the clear, but no token and no private key.`,
		Example: `  ruche admin backup ruche.backup
  ruche admin backup last.backup --data-dir /var/lib/ruche`,
	}
	// RUCHE_DATA_DIR does not set this flag: on a node's machine it would turn an online backup into a failure.
	dataDir := cmd.Flags().String("data-dir", "", "read this stopped node's `folder`")
	salvage := cmd.Flags().Bool("salvage", false, "if that folder's log is damaged, keep what comes before the damage")
	req := &api.BackupRequest{}
	cmd.Flags().BoolVar(&req.Stale, "stale", false, "take a running node's own copy, which needs no quorum and may lack the latest writes")
	cmd.MarkFlagsMutuallyExclusive("data-dir", "stale")
	online := s.Connected(session.OperatorOnly, func(ctx context.Context, c *client.Client, args []string) error {
		err := saveBackup(s.Streams, args[0], func(w io.Writer) error { return download(ctx, s.Streams, c, req, w) })
		if err != nil || req.Stale {
			return err
		}
		if _, err := c.NoteBackup(ctx, &api.NoteBackupRequest{}); err != nil {
			s.Notes.Line("warning: the backup is whole, but the cluster could not note its time: %v", err)
		}
		return nil
	})
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		switch {
		case s.WasTyped("data-dir"):
			if err := s.RefuseTyped("with --data-dir", cmdline.ClientFlags...); err != nil {
				return err
			}
			return saveBackup(s.Streams, args[0], func(w io.Writer) error { return readFolder(cmd.Context(), s.Streams, *dataDir, *salvage, w) })
		case *salvage:
			return refuse.Invalid("--salvage is for a stopped node's folder; give --data-dir too")
		}
		return online(cmd, args)
	}
	cmd.AddCommand(cmdline.Standalone(backupVerifyCmd(s.Streams)))
	return cmd
}

func download(ctx context.Context, std *stdio.Streams, c *client.Client, req *api.BackupRequest, w io.Writer) error {
	progress := newProgress(ctx, std, "saved", 0)
	defer progress.clear()
	w = io.MultiWriter(w, progress)
	for piece, err := range c.Backup(ctx, req) {
		if err == nil {
			progress.total = piece.TotalBytes
			_, err = w.Write(piece.Data)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func readFolder(ctx context.Context, std *stdio.Streams, dir string, salvage bool, w io.Writer) error {
	state, err := cluster.ReadFolder(dir)
	switch {
	case state == nil:
		return fmt.Errorf("cannot back up the folder %s: %w", dir, err)
	case err != nil && !salvage:
		return exit.WithHint(fmt.Errorf("the folder %s is damaged: %w", dir, err),
			"back up another node; if there is none, --salvage keeps what comes before the damage")
	case err != nil:
		std.Notes.Line("warning: %v; the backup lacks whatever came after that", err)
	}
	defer state.Close()
	snapshot := state.Snapshot()
	defer snapshot.Close()
	progress := newProgress(ctx, std, "saved", snapshot.Size())
	defer progress.clear()
	if err := snapshot.Save(io.MultiWriter(w, progress)); err != nil {
		return fmt.Errorf("cannot back up the folder %s: %w", dir, err)
	}
	return nil
}

func saveBackup(std *stdio.Streams, path string, write func(io.Writer) error) error {
	if path == stdio.Dash {
		if output.IsTerminal(std.Stdout) {
			return refuse.Invalid("a backup is not for a terminal; name a file, or pipe it")
		}
		_, err := backup.Copy(std.Stdout, write)
		return err
	}
	summary, err := backup.Save(path, write)
	if errors.Is(err, backup.ErrInTheWay) {
		return refuse.With(api.ReasonAlreadyExists, "%v", err)
	} else if err != nil {
		return err
	}
	return std.Print(summary, func() { std.Out.Line("Saved %s to %s.", summary, path) })
}
