// Package attach moves attachments between files and the cluster: it has the flag --attach, and saves attachments in a folder.
package attach

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/wire"
)

// Files holds the paths that were given to --attach.
type Files struct {
	Paths []string
	// pinned is set by Pin, in the order of Paths.
	pinned []*api.Attachment
}

// Flag adds --attach.
func Flag(cmd *cobra.Command) *Files {
	f := &Files{}
	cmd.Flags().StringArrayVar(&f.Paths, "attach", nil, "attach a `file` of any kind, of up to 100 MiB (repeatable)")
	return f
}

// With uploads the files and calls send, which is to attach them. Then it drops whatever has not been attached.
func (f *Files) With(ctx context.Context, c *client.Client, bar *output.Bar, send func([]*api.Attachment) error) error {
	if err := f.check(); err != nil {
		return err
	}
	var attachments []*api.Attachment
	for i, path := range f.Paths {
		upload, err := uploadFile(ctx, c, bar, path)
		if err != nil {
			return err
		}
		// If the cluster cannot be reached, it drops the upload by itself.
		defer func() { _ = upload.Close(context.WithoutCancel(ctx)) }()
		if f.pinned != nil && f.pinned[i].Digest != upload.Attachment.Digest {
			return fmt.Errorf("%s changed while it was being read; attach it once it is whole", refuse.Quote(path))
		}
		attachments = append(attachments, upload.Attachment)
	}
	return send(attachments)
}

// Pin returns the name and the digest of each file, with no upload. From then on, [Files.With] refuses any other content.
func (f *Files) Pin() ([]*api.Attachment, error) {
	if err := f.check(); err != nil {
		return nil, err
	}
	for _, path := range f.Paths {
		digest, err := digestOf(path)
		if err != nil {
			return nil, err
		}
		f.pinned = append(f.pinned, &api.Attachment{Name: filepath.Base(path), Digest: digest})
	}
	return f.pinned, nil
}

func digestOf(path string) (string, error) {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return "", refuse.Invalid("%s is not a plain file, and must be read twice; save it in one first", refuse.Quote(path))
	}
	file, err := os.Open(path)
	if err != nil {
		return "", refuse.Invalid("--attach: %v", err)
	}
	defer file.Close()
	sum := sha256.New()
	_, err = io.Copy(sum, file)
	return fmt.Sprintf("sha256:%x", sum.Sum(nil)), err
}

// check refuses a bad file before any other has been uploaded.
func (f *Files) check() error {
	var names []string
	for _, path := range f.Paths {
		switch info, err := os.Stat(path); {
		case path == "":
			return refuse.Invalid("--attach is empty; name a file, or leave it out")
		case err != nil:
			return refuse.Invalid("--attach: %v", err)
		case info.IsDir():
			return refuse.Invalid("%s is a folder; pack it in one file, as with tar", refuse.Quote(path))
		case info.Size() > wire.MaxAttachmentBytes:
			return wire.AttachmentTooLarge(path)
		}
		names = append(names, filepath.Base(path))
	}
	if err := wire.CheckAttachmentNames(names...); err != nil {
		return err
	}
	return nil
}

func uploadFile(ctx context.Context, c *client.Client, bar *output.Bar, path string) (*client.Upload, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, refuse.Invalid("--attach: %v", err)
	}
	defer file.Close()
	// A read from a pipe would otherwise outlast Ctrl-C.
	defer context.AfterFunc(ctx, func() { file.Close() })()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	defer bar.Clear()
	name := filepath.Base(path)
	return c.Upload(ctx, name, io.TeeReader(file, &progress{bar: bar, name: name, total: int(info.Size())}))
}

// progress draws a bar for the bytes that are written to it, if there are enough to wait for.
type progress struct {
	bar         *output.Bar
	name        string
	done, total int
}

func (p *progress) Write(data []byte) (int, error) {
	const mebibyte = 1 << 20
	before := p.done / mebibyte
	p.done = min(p.done+len(data), p.total)
	if p.done/mebibyte > before {
		p.bar.Draw(p.done/mebibyte, p.total/mebibyte, "MiB of "+p.name)
	}
	return len(data), nil
}
