package raftstore

import (
	"archive/tar"
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/ruchehq/ruche/internal/archivedb"
	"github.com/ruchehq/ruche/internal/disk"
)

// A snapshot's folder can hold a checkpoint of the archive beside its state file. Raft knows only of one stream. So a
// snapshot with a checkpoint travels as a tar stream: the state file, and then the checkpoint's files. One without
// travels as the bare state file, which the first release can read too.

const (
	archiveFolder = "archive"
	tarBlockBytes = 512
)

// checkpointIn returns the checkpoint in a snapshot's folder, or "" if it has none.
func checkpointIn(folder string) string {
	checkpoint := filepath.Join(folder, archiveFolder)
	if _, err := os.Stat(checkpoint); errors.Is(err, fs.ErrNotExist) {
		return ""
	}
	return checkpoint
}

// bundle is the tar stream of a snapshot. It keeps every file open, since a newer snapshot may remove them meanwhile.
type bundle struct {
	io.Reader
	size  int64
	parts []io.Reader
	files []io.Closer
	// onDamage is told of a file that fails its check.
	onDamage func(error)
}

// newBundle takes over the state file, and closes it if it fails.
//
// Damage must not spread, since the receiver gives up its own snapshot and log for this one. So each file is checked
// after it has been read, and the stream of a damaged checkpoint ends in an error before it is whole.
func newBundle(state io.ReadCloser, stateBytes int64, checkpoint string, onDamage func(error)) (*bundle, error) {
	b := &bundle{onDamage: onDamage}
	entries, err := os.ReadDir(checkpoint)
	err = errors.Join(err, b.add(stateFile, state, stateBytes), archivedb.CheckComplete(checkpoint))
	for i := 0; i < len(entries) && err == nil; i++ {
		err = b.addFile(filepath.Join(checkpoint, entries[i].Name()))
	}
	if err != nil {
		return nil, errors.Join(err, b.Close())
	}
	b.pad(2 * tarBlockBytes)
	b.Reader = io.MultiReader(b.parts...)
	return b, nil
}

func (b *bundle) addFile(path string) error {
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	file, err := archivedb.OpenFile(path)
	if err != nil {
		return err
	}
	return b.add(info.Name(), checkedFile{file, b.onDamage}, info.Size())
}

// checkedFile fails at its end, unless its checksums match.
type checkedFile struct {
	archivedb.File
	onDamage func(error)
}

func (f checkedFile) Read(p []byte) (int, error) {
	n, err := f.File.Read(p)
	if errors.Is(err, io.EOF) {
		err = cmp.Or(f.Check(), err)
	}
	if err != nil && !errors.Is(err, io.EOF) && !IsEnvironmental(err) {
		f.onDamage(err)
	}
	return n, err
}

func (b *bundle) add(name string, file io.ReadCloser, size int64) error {
	b.files = append(b.files, file)
	var header bytes.Buffer
	err := tar.NewWriter(&header).WriteHeader(&tar.Header{Name: name, Size: size, Mode: 0o600, Format: tar.FormatGNU})
	b.parts, b.size = append(b.parts, &header, file), b.size+int64(header.Len())+size
	b.pad(-size & (tarBlockBytes - 1))
	return err
}

func (b *bundle) pad(size int64) {
	b.parts, b.size = append(b.parts, bytes.NewReader(make([]byte, size))), b.size+size
}

func (b *bundle) Close() (err error) {
	for _, file := range b.files {
		err = errors.Join(err, file.Close())
	}
	return err
}

// unbundle copies a snapshot's state file to a writer. If the stream has a checkpoint, it saves that in the folder, synced.
func unbundle(stream io.Reader, state io.Writer, folder string) error {
	in := bufio.NewReaderSize(stream, 64<<10)
	// A tar stream begins with the name of its first file. An error in the stream comes up again in the copy.
	if start, _ := in.Peek(len(stateFile) + 1); string(start) != stateFile+"\x00" {
		_, err := in.WriteTo(state)
		return err
	}
	checkpoint, files := filepath.Join(folder, archiveFolder), tar.NewReader(in)
	err := os.Mkdir(checkpoint, 0o700)
	for err == nil {
		var header *tar.Header
		header, err = files.Next()
		switch {
		case errors.Is(err, io.EOF):
			_, err = in.WriteTo(io.Discard)
			return errors.Join(err, disk.SyncDir(checkpoint), disk.SyncDir(folder))
		case err != nil:
		case header.Name == stateFile:
			_, err = io.Copy(state, files)
		case !filepath.IsLocal(header.Name):
			err = fmt.Errorf("the snapshot has a file named %q", header.Name)
		default:
			err = saveFile(filepath.Join(checkpoint, header.Name), files)
		}
	}
	return err
}

func saveFile(path string, content io.Reader) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(&syncingWriter{to: file, path: path}, content)
	return errors.Join(err, file.Sync(), file.Close())
}

// syncingWriter syncs a file as it is written. Appends to the log share the disk, and would wait behind one sync of it all.
type syncingWriter struct {
	to       io.Writer
	path     string
	unsynced int
}

func (w *syncingWriter) Write(p []byte) (int, error) {
	n, err := w.to.Write(p)
	w.unsynced += n
	if w.unsynced < snapshotSyncBytes || err != nil {
		return n, err
	}
	w.unsynced = 0
	file, err := os.Open(w.path)
	if err != nil {
		return n, err
	}
	return n, errors.Join(file.Sync(), file.Close())
}
