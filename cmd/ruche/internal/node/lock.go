package node

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/ruchehq/ruche/internal/sleep"
)

// lockPatience outlasts a look by isLocked.
const lockPatience = time.Second

// lockFolder keeps a second process from serving a folder from a manifest, until the file is closed.
// The log's own lock will not do: an empty folder has no log, and a removed node's is closed.
func lockFolder(ctx context.Context, dir string) (*os.File, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("cannot make the data folder: %w", err)
	}
	file, err := os.OpenFile(filepath.Join(dir, lockFile), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, fmt.Errorf("cannot write in the data folder: %w", err)
	}
	for start := time.Now(); ; {
		err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		switch {
		case err == nil:
			return file, nil
		case !errors.Is(err, syscall.EWOULDBLOCK):
			return nil, errors.Join(fmt.Errorf("cannot lock the data folder %s: %w", dir, err), file.Close())
		case time.Since(start) > lockPatience || !sleep.For(ctx, minStepPause):
			_ = file.Close()
			return nil, fmt.Errorf("another ruche process is using the data folder: %s; stop that process, or use another folder", dir)
		}
	}
}

// isLocked reports whether a process serves the folder from a manifest.
func isLocked(dir string) bool {
	file, err := os.Open(filepath.Join(dir, lockFile))
	if err != nil {
		return false
	}
	defer file.Close()
	return errors.Is(syscall.Flock(int(file.Fd()), syscall.LOCK_SH|syscall.LOCK_NB), syscall.EWOULDBLOCK)
}
