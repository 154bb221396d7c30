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
	"github.com/ruchehq/ruche/cmd/ruche/internal/unnamed"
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
	switch info, err := os.Lstat(f.PathOf(file)); {
	case err == nil && info.IsDir():
		return refuse.Invalid("%s is a folder, which an attachment cannot replace; choose another with --dir", refuse.Quote(f.PathOf(file)))
	case err == nil && !f.Replace:
		return f.taken(file)
	}
	return nil
}

func (f Folder) taken(file *api.Attachment) error {
	return refuse.With(api.ReasonAlreadyExists, "%s exists, and was left as it is", refuse.Quote(f.PathOf(file)))
}

// Save writes an attachment's content to a file of its name. The file has no name until it is whole.
func (f Folder) Save(file *api.Attachment, content io.Reader) error {
	if err := f.Check(file); err != nil {
		return err
	}
	saved, err := unnamed.Create(f.Path)
	if err != nil {
		return err
	}
	defer saved.Close()
	if f.Bar != nil {
		defer f.Bar.Clear()
		content = io.TeeReader(content, &progress{bar: f.Bar, name: file.Name, total: int(file.Size)})
	}
	if _, err := io.Copy(saved, content); err != nil {
		return err
	}
	err = unnamed.Link(saved, f.PathOf(file))
	switch {
	case !errors.Is(err, fs.ErrExist):
		return err
	case !f.Replace:
		// The name was taken during the download.
		return f.taken(file)
	}
	// Only a rename replaces a file in one step.
	temporary := filepath.Join(f.Path, ".ruche-download-"+rand.Text())
	if err := unnamed.Link(saved, temporary); err != nil {
		return err
	}
	defer os.Remove(temporary)
	return os.Rename(temporary, f.PathOf(file))
}
