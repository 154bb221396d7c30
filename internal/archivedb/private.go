package archivedb

import (
	"errors"
	"io"
	"os"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// private is the real file system, with files that only their owner can read, like the rest of a node's folder.
type private struct {
	vfs.FS
}

func (p private) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	file, err := p.FS.Create(name, category)
	return restrict(name, file, err)
}

func (p private) Lock(name string) (io.Closer, error) {
	lock, err := p.FS.Lock(name)
	return restrict(name, lock, err)
}

func (p private) MkdirAll(dir string, _ os.FileMode) error {
	return p.FS.MkdirAll(dir, 0o700)
}

func (p private) Unwrap() vfs.FS {
	return p.FS
}

// restrict sets the mode of a file that has just been opened, unless err says that it has not.
func restrict[F io.Closer](name string, file F, err error) (none F, _ error) {
	if err != nil {
		return none, err
	}
	if err := os.Chmod(name, 0o600); err != nil {
		return none, errors.Join(err, file.Close())
	}
	return file, nil
}
