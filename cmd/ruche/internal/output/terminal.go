package output

import (
	"io"
	"os"
	"unicode/utf8"

	"golang.org/x/term"
)

// IsTerminal reports whether a stream is a terminal.
func IsTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// Filter returns a stream for text that is laid out elsewhere. A pipe or a file gets that text exactly, and a
// terminal gets it with all but newlines and tabs escaped. It is not safe for concurrent use.
func Filter(w io.Writer) io.Writer {
	if IsTerminal(w) {
		return &filter{w: w}
	}
	return w
}

type filter struct {
	w io.Writer
	// partial is the start of a character that the next write may complete.
	partial []byte
}

func (f *filter) Write(data []byte) (int, error) {
	f.partial = append(f.partial, data...)
	whole := 0
	for utf8.FullRune(f.partial[whole:]) {
		_, size := utf8.DecodeRune(f.partial[whole:])
		whole += size
	}
	text := Escape(string(f.partial[:whole]), "\n\t")
	f.partial = append(f.partial[:0], f.partial[whole:]...)
	if _, err := io.WriteString(f.w, text); err != nil {
		return 0, err
	}
	return len(data), nil
}
