package stdio

import (
	"context"
	"io"
	"os"
	"strings"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/textfile"
	"github.com/ruchehq/ruche/internal/wire"
)

// ReadDocument reads and decodes a file that ruche itself parses.
func (std *Streams) ReadDocument(ctx context.Context, path string) (string, error) {
	text, err := std.ReadFile(ctx, path)
	if err != nil {
		return "", err
	}
	return DecodeFile(path, text)
}

// DecodeFile converts a file's bytes to UTF-8 text, and names the file in its error.
func DecodeFile(path, raw string) (string, error) {
	text, err := textfile.Decode(raw)
	if err != nil {
		return "", refuse.Invalid("%s: %v", SourceName(path), err)
	}
	return text, nil
}

// ReadToken reads a file that holds one token.
func (std *Streams) ReadToken(ctx context.Context, path string) (string, error) {
	text, err := std.ReadDocument(ctx, path)
	if err != nil {
		return "", err
	}
	words := strings.Fields(text)
	if len(words) != 1 {
		return "", refuse.Invalid("%s must hold one token and nothing else", SourceName(path))
	}
	return words[0], nil
}

// ReadFile reads no more than one request can carry.
func (std *Streams) ReadFile(ctx context.Context, path string) (string, error) {
	text, err := std.ReadUpTo(ctx, path, wire.MaxRequestBytes)
	if len(text) > wire.MaxRequestBytes {
		return "", refuse.With(api.ReasonTooLarge, "%s is over the limit of %d bytes for a request; "+
			"store it elsewhere and send a reference", SourceName(path), wire.MaxRequestBytes)
	}
	return text, err
}

// CheckUTF8 refuses text that is not UTF-8, and names the first bad line.
func CheckUTF8(what, text string) error {
	if line := textfile.InvalidLine(text); line > 0 {
		return refuse.Invalid("%s is not UTF-8 text, at line %d; convert it to UTF-8, or encode other bytes as base64", what, line)
	}
	return nil
}

// SourceName names a file, or standard input, in a message.
func SourceName(path string) string {
	if path == Dash {
		return "standard input"
	}
	return path
}

// Dash is the file name that means standard input.
const Dash = "-"

// ReadText returns a body, value or result exactly as it is: from a file if one is named, or else as typed.
func (std *Streams) ReadText(ctx context.Context, what, typed, path string) (string, error) {
	if path == "" {
		return typed, CheckUTF8(what, typed)
	}
	text, err := std.ReadFile(ctx, path)
	if err != nil {
		return "", err
	}
	return text, CheckUTF8(SourceName(path), text)
}

// ReadUpTo reads at most limit+1 bytes, so that the caller can detect a file that is too large. It returns early if ctx ends.
func (std *Streams) ReadUpTo(ctx context.Context, path string, limit int64) (string, error) {
	source := std.Stdin
	if path != Dash {
		file, err := os.Open(path)
		if err != nil {
			return "", refuse.Invalid("%v", err)
		}
		defer file.Close()
		source = file
	}
	if output.IsTerminal(source) {
		std.Notes.Line("Reading from the terminal; end with Ctrl-D.")
	}
	var data []byte
	done := make(chan error, 1)
	go func() {
		var err error
		data, err = io.ReadAll(io.LimitReader(source, limit+1))
		done <- err
	}()
	select {
	case <-ctx.Done():
		return "", ctx.Err()
	case err := <-done:
		if err != nil {
			return "", refuse.Invalid("%v", err)
		}
	}
	return string(data), nil
}
