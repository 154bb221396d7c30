// Package disk writes files so that a crash leaves either the old or the new. It knows nothing of their formats.
package disk

import (
	"errors"
	"io"
	"os"
	"path/filepath"
)

// WriteFile replaces a file, durably. Only its owner can read it.
func WriteFile(path string, data []byte) error {
	return Fill(path, func(file io.Writer) error {
		_, err := file.Write(data)
		return err
	})
}

// Fill is WriteFile for content that comes in pieces. If fill fails, the old file stays.
func Fill(path string, fill func(io.Writer) error) error {
	file, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".*.tmp")
	if err != nil {
		return err
	}
	err = errors.Join(fill(file), file.Sync(), file.Close())
	if err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		return errors.Join(err, os.Remove(file.Name()))
	}
	return SyncDir(filepath.Dir(path))
}

// SyncDir makes the names in a folder durable.
func SyncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
