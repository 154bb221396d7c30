// Package edit changes text files that belong to the user, and keeps all that it was not
// asked to change: links, modes, line endings and a byte order mark. A UTF-16 file is saved as
// UTF-8, which is what the programs that read these files expect.
package edit

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/rogpeppe/go-internal/diff"

	"github.com/ruchehq/ruche/internal/disk"
	"github.com/ruchehq/ruche/internal/textfile"
)

var words = regexp.MustCompile(`(?s)"[^"\n]*"|\w+|.`)

// File is a file as it was read, and as it is to be.
type File struct {
	Path string
	// Text has no byte order mark, and ends its lines with a line feed if all of them ended alike.
	Text string
	Mode fs.FileMode
	// WasUTF16 is set if saving will change the file's encoding.
	WasUTF16 bool

	original      string
	byteOrderMark string
	crlf          bool
}

// Open reads a file. One that does not exist is empty, and will get the given mode.
func Open(path string, mode fs.FileMode) (*File, error) {
	f := &File{Path: path, Mode: mode}
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return f, nil
	} else if err != nil {
		return nil, err
	}
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	f.Text, err = textfile.Decode(string(data))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	f.WasUTF16 = !utf8.Valid(data)
	if !f.WasUTF16 {
		f.byteOrderMark = strings.TrimSuffix(string(data), f.Text)
	}
	if lines := strings.Count(f.Text, "\n"); lines > 0 && lines == strings.Count(f.Text, "\r\n") {
		f.Text, f.crlf = strings.ReplaceAll(f.Text, "\r\n", "\n"), true
	}
	f.original, f.Mode = f.Text, info.Mode().Perm()
	return f, nil
}

// Changed reports whether [File.Save] would write.
func (f *File) Changed() bool {
	return f.Text != f.original || f.WasUTF16
}

// Diff returns the text that goes and comes, in lines marked - and +. What stays may hold
// secrets, and is left out even where it shares a line with a change.
func (f *File) Diff() string {
	var changes, gone, come strings.Builder
	_, hunks, _ := strings.Cut(string(diff.Diff("old", []byte(f.original), "new", []byte(f.Text))), "\n@@")
	for line := range strings.Lines(hunks + " ") {
		switch line[0] {
		case '-':
			gone.WriteString(line[1:])
		case '+':
			come.WriteString(line[1:])
		case ' ':
			before, after := trimAlike(gone.String(), come.String())
			changes.WriteString(marked("-", before) + marked("+", after))
			gone.Reset()
			come.Reset()
		}
	}
	return changes.String()
}

// trimAlike drops the words with which two texts both begin or end.
func trimAlike(a, b string) (string, string) {
	x, y := words.FindAllString(a, -1), words.FindAllString(b, -1)
	for len(x) > 0 && len(y) > 0 && x[0] == y[0] {
		x, y = x[1:], y[1:]
	}
	for len(x) > 0 && len(y) > 0 && x[len(x)-1] == y[len(y)-1] {
		x, y = x[:len(x)-1], y[:len(y)-1]
	}
	return strings.Join(x, ""), strings.Join(y, "")
}

func marked(mark, text string) (lines string) {
	for line := range strings.Lines(text) {
		lines += mark + strings.TrimSuffix(line, "\n") + "\n"
	}
	return lines
}

// Save replaces the file at once, or else leaves it as it was.
func (f *File) Save() error {
	if !f.Changed() {
		return nil
	}
	path, text := f.Path, f.byteOrderMark+f.Text
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	} else if _, err := os.Lstat(path); err == nil {
		return fmt.Errorf("%s is a link to a file that does not exist; mend or remove it", path)
	}
	if f.crlf {
		text = strings.ReplaceAll(text, "\n", "\r\n")
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	if err := disk.WriteFile(path, []byte(text)); err != nil {
		return err
	}
	return os.Chmod(path, f.Mode)
}

// Block is some lines of ours in a file of the user's, between two marking lines.
type Block struct{ Begin, Body, End string }

func (b Block) String() string {
	return b.Begin + "\n" + b.Body + "\n" + b.End + "\n"
}

// Cut returns the text around the block, whatever its body has become.
func (b Block) Cut(text string) (before, after string, found bool) {
	end := strings.Index(text, b.End)
	begin := strings.LastIndex(text[:max(end, 0)], b.Begin)
	if begin < 0 {
		return text, "", false
	}
	return text[:begin], strings.TrimPrefix(strings.TrimPrefix(text[end+len(b.End):], "\r"), "\n"), true
}

// Append adds a paragraph to some text.
func Append(text, paragraph string) string {
	for text != "" && !strings.HasSuffix(text, "\n\n") {
		text += "\n"
	}
	return text + paragraph
}
