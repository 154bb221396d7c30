package transport

import (
	"bufio"
	"context"
	"slices"
	"time"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
)

const (
	backupPieceBytes = 256 << 10
	// maxBackups bounds those that a node sends at once.
	// Each keeps, in memory or on disk, whatever the state has dropped since it began.
	maxBackups = 2
	// catchUpTimeout is how long a follower has to reach the coordinator's entry.
	catchUpTimeout = 10 * time.Second
)

// backup sends this node's own state, once that includes every write acknowledged before the call.
func (r *router) backup(ctx context.Context, credential []byte, req *api.BackupRequest, send func(*api.BackupResponse) error) error {
	first := &api.BackupResponse{}
	if refusal := r.invoke(ctx, "Backup", credential, req, first); refusal != nil {
		return r.wrapWithDeadline(ctx, refusal)
	}
	running := r.backups.Add(1)
	defer r.backups.Add(-1)
	if running > maxBackups {
		return r.wrap(refuse.With(api.ReasonOverloaded,
			"this node is already sending %d backups; try again when one has ended, or ask another node", maxBackups))
	}
	bounded, cancel := context.WithTimeout(ctx, catchUpTimeout)
	defer cancel()
	state, index := r.node.StateFrom(bounded, first.Index)
	if state == nil {
		return r.wrap(refuse.With(api.ReasonNoCoordinator, "this node is far behind the coordinator; try again, or ask another"))
	}
	defer state.Close()
	total := state.Size()
	out := bufio.NewWriterSize(writerFunc(func(data []byte) (int, error) {
		for piece := range slices.Chunk(data, backupPieceBytes) {
			if err := send(&api.BackupResponse{Header: first.Header, Data: piece, TotalBytes: total, Index: index}); err != nil {
				return 0, err
			}
		}
		return len(data), nil
	}), backupPieceBytes)
	if err := state.Save(out); err != nil {
		return err
	}
	return out.Flush()
}

type writerFunc func([]byte) (int, error)

func (write writerFunc) Write(p []byte) (int, error) {
	return write(p)
}
