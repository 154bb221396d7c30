package attach

import (
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/wire"
)

// Folder is where attachments are saved.
type Folder struct {
	Path string
	// Replace allows an attachment to replace a file. It replaces a link too, and never what the link points to.
	Replace bool
	// Bar, if set, shows the progress.
	Bar *output.Bar
}

// PathOf returns where an attachment is saved.
func (f Folder) PathOf(file *api.Attachment) string {
	return filepath.Join(f.Path, file.Name)
}

// Check refuses an attachment whose name leads out of the folder, or is taken. The cluster's own check is not relied on.
func (f Folder) Check(file *api.Attachment) error {
	if err := wire.CheckAttachmentNames(file.Name); err != nil {
		return err
	}
	if _, err := os.Lstat(f.PathOf(file)); err == nil && !f.Replace {
		return f.taken(file)
	}
	return nil
}

func (f Folder) taken(file *api.Attachment) error {
	return refuse.With(api.ReasonAlreadyExists, "%s exists, and was left as it is", refuse.Quote(f.PathOf(file)))
}

// Save writes an attachment's content to a file of its name. The file appears only once it is whole.
func (f Folder) Save(file *api.Attachment, content io.Reader) error {
	if err := f.Check(file); err != nil {
		return err
	}
	partial, err := create(filepath.Join(f.Path, ".ruche-download-"+rand.Text()))
	if err != nil {
		return err
	}
	defer os.Remove(partial.Name())
	if f.Bar != nil {
		defer f.Bar.Clear()
		content = io.TeeReader(content, &progress{bar: f.Bar, name: file.Name, total: int(file.Size)})
	}
	_, err = io.Copy(partial, content)
	if err := errors.Join(err, partial.Close()); err != nil {
		return err
	}
	if !f.Replace {
		// The name may have been taken during the download.
		reserved, err := create(f.PathOf(file))
		if errors.Is(err, fs.ErrExist) {
			return f.taken(file)
		} else if err != nil {
			return err
		}
		reserved.Close()
	}
	return os.Rename(partial.Name(), f.PathOf(file))
}

func create(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
}
