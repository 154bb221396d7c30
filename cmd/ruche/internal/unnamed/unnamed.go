// Package unnamed makes files that have no name, so that a killed process leaves nothing behind.
package unnamed

import (
	"errors"
	"io"
	"math"
	"os"
)

// Create returns an empty file on a folder's file system. Closing it frees its space.
func Create(dir string) (*os.File, error) {
	if file, err := createLinkable(dir); err == nil {
		return file, nil
	}
	return createAndRemove(dir)
}

func createAndRemove(dir string) (*os.File, error) {
	file, err := os.CreateTemp(dir, ".ruche-")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(file.Name()); err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}

// Link gives a file from [Create] a name that is not taken. Where the system cannot do that, it copies the file there.
func Link(file *os.File, path string) error {
	if link(file, path) == nil {
		return nil
	}
	named, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	_, err = io.Copy(named, io.NewSectionReader(file, 0, math.MaxInt64))
	if err := errors.Join(err, named.Close()); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}
