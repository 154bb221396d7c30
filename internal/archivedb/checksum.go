package archivedb

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"path/filepath"
	"strings"

	"github.com/cockroachdb/pebble/v2/record"
	"github.com/cockroachdb/pebble/v2/sstable"
	"github.com/cockroachdb/pebble/v2/vfs"
)

// CheckComplete returns an error unless a checkpoint has all its files, each of the right size. It reads no table.
func CheckComplete(checkpoint string) error {
	d, err := OpenReadOnly(checkpoint)
	if err != nil {
		return err
	}
	return d.Close()
}

// File is an open file of a checkpoint.
type File struct {
	name string
	vfs.File
}

// OpenFile opens a file of a checkpoint. It stays readable after the checkpoint has been removed.
func OpenFile(path string) (File, error) {
	file, err := vfs.Default.Open(path)
	return File{filepath.Base(path), file}, err
}

// Check reads all of the file, and verifies its checksums. It does not change the offset of Read.
func (f File) Check() (err error) {
	switch {
	case filepath.Ext(f.name) == ".sst":
		err = checkTable(f.File)
	case strings.HasPrefix(f.name, "MANIFEST"):
		err = checkManifest(f.File)
	}
	if err != nil {
		return fmt.Errorf("the archive's file %s fails its check: %w", f.name, err)
	}
	return nil
}

// keptOpen is a file that a table's reader cannot close.
type keptOpen struct {
	vfs.File
}

func (keptOpen) Close() error { return nil }

func checkTable(file vfs.File) error {
	readable, err := sstable.NewSimpleReadable(keptOpen{file})
	if err != nil {
		return err
	}
	options := newDB(Options{}).readOnlyOptions()
	options.EnsureDefaults()
	table, err := sstable.NewReader(context.Background(), readable, options.MakeReaderOptions())
	if err != nil {
		return err
	}
	return errors.Join(table.ValidateBlockChecksums(), table.Close())
}

// checkManifest is stricter than Pebble, which takes a damaged record for the end of the file.
func checkManifest(file vfs.File) error {
	records := record.NewReader(io.NewSectionReader(file, 0, math.MaxInt64), 0)
	for {
		next, err := records.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			_, err = io.Copy(io.Discard, next)
		}
		if err != nil {
			return err
		}
	}
}
