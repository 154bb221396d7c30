// Package backup writes and reads backup files, so that none is ever half
// written or unchecked. It does not know where their content comes from.
package backup

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/ruchehq/ruche/cluster"
	"github.com/ruchehq/ruche/fsm"
	"github.com/ruchehq/ruche/internal/disk"
	"github.com/ruchehq/ruche/internal/store"
)

// ErrInTheWay means that saving would overwrite a file that must be kept.
var ErrInTheWay = errors.New("move it, or choose another name")

// Summary says what a backup is of. As in the API's JSON, large numbers are strings.
type Summary struct {
	ClusterID string `json:"clusterId"`
	Epoch     uint64 `json:"epoch,string"`
	Revision  uint64 `json:"revision,string"`
	// Time is that of its last log entry.
	Time  time.Time `json:"time"`
	Bytes uint64    `json:"bytes,string"`
}

func (s Summary) String() string {
	return fmt.Sprintf("cluster %s at epoch %d, revision %d (%s, %d bytes)",
		s.ClusterID, s.Epoch, s.Revision, s.Time.Local().Format(time.DateTime), s.Bytes)
}

// Write adds to the byte count.
func (s *Summary) Write(p []byte) (int, error) {
	s.Bytes += uint64(len(p))
	return len(p), nil
}

// Copy passes on what write writes, and returns an error unless that is a whole backup.
func Copy(to io.Writer, write func(io.Writer) error) (Summary, error) {
	var summary Summary
	in, out := io.Pipe()
	written := make(chan error, 1)
	go func() {
		err := write(io.MultiWriter(to, out))
		out.CloseWithError(err)
		written <- err
	}()
	root, err := fsm.VerifySnapshot(io.TeeReader(in, &summary))
	in.Close()
	if cause := <-written; cause != nil && !errors.Is(cause, io.ErrClosedPipe) {
		return Summary{}, cause
	} else if err != nil {
		return Summary{}, fmt.Errorf("the backup that came is no good: %w", err)
	}
	summary.describe(root)
	return summary, nil
}

func (s *Summary) describe(root *store.Root) {
	s.ClusterID, s.Epoch, s.Revision, s.Time = root.ClusterId, root.Epoch, root.Revision, time.UnixMilli(root.WallMs).UTC()
}

// Save is Copy to a file that only its owner can read. A failure leaves the file as it was.
func Save(path string, write func(io.Writer) error) (summary Summary, err error) {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	if _, err := os.Stat(filepath.Dir(path)); err != nil {
		return summary, fmt.Errorf("cannot write %s: %w", path, err)
	}
	earlier, err := rootIn(path)
	if err != nil {
		return summary, err
	}
	err = disk.Fill(path, func(file io.Writer) (err error) {
		summary, err = Copy(file, write)
		switch {
		case err != nil || earlier == nil:
			return err
		case earlier.ClusterId != summary.ClusterID:
			return fmt.Errorf("%s is a backup of another cluster, %s; %w", path, earlier.ClusterId, ErrInTheWay)
		case earlier.Epoch > summary.Epoch || earlier.Revision > summary.Revision:
			return fmt.Errorf("%s is at epoch %d and revision %d, and this backup only at %d and %d; %w",
				path, earlier.Epoch, earlier.Revision, summary.Epoch, summary.Revision, ErrInTheWay)
		}
		return nil
	})
	return summary, err
}

// rootIn returns nil for a file that is missing or empty.
func rootIn(path string) (*store.Root, error) {
	switch info, err := os.Stat(path); {
	case errors.Is(err, fs.ErrNotExist), err == nil && info.Mode().IsRegular() && info.Size() == 0:
		return nil, nil
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular():
		return nil, fmt.Errorf("%s is not a plain file; %w", path, ErrInTheWay)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	// Only the root is needed, and it comes first, so damage after it is ignored.
	if root, _ := fsm.VerifySnapshot(io.LimitReader(file, 64<<10)); root.ClusterId != "" {
		return root, nil
	}
	return nil, fmt.Errorf("%s exists and is not a backup; %w", path, ErrInTheWay)
}

// Load builds the state that a backup holds, with its archive in workDir. The caller must close it, which removes that folder.
func Load(from io.Reader, workDir string) (*cluster.State, Summary, error) {
	var summary Summary
	state, err := cluster.LoadBackup(io.TeeReader(from, &summary), workDir)
	if err != nil {
		return nil, Summary{}, err
	}
	summary.describe(state.Root())
	return state, summary, nil
}
