package cli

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

// stdinPath is the file name that means standard input.
const stdinPath = "-"

// text returns a body, value or result exactly as it is: from a file if one is named, or else as typed.
func (std *streams) text(ctx context.Context, what, typed, path string) (string, error) {
	if path == "" {
		return typed, checkUTF8(what, typed)
	}
	text, err := std.readFile(ctx, path)
	if err != nil {
		return "", err
	}
	return text, checkUTF8(sourceName(path), text)
}

// readDocument reads and decodes a file that ruche itself parses.
func (std *streams) readDocument(ctx context.Context, path string) (string, error) {
	text, err := std.readFile(ctx, path)
	if err != nil {
		return "", err
	}
	return decodeFile(path, text)
}

func decodeFile(path, raw string) (string, error) {
	text, err := textfile.Decode(raw)
	if err != nil {
		return "", refuse.Invalid("%s: %v", sourceName(path), err)
	}
	return text, nil
}

func (std *streams) readToken(ctx context.Context, path string) (string, error) {
	text, err := std.readDocument(ctx, path)
	if err != nil {
		return "", err
	}
	words := strings.Fields(text)
	if len(words) != 1 {
		return "", refuse.Invalid("%s must hold one token and nothing else", sourceName(path))
	}
	return words[0], nil
}

// readFile reads no more than one request can carry.
func (std *streams) readFile(ctx context.Context, path string) (string, error) {
	text, err := std.readPast(ctx, path, wire.MaxRequestBytes)
	if len(text) > wire.MaxRequestBytes {
		return "", refuse.With(api.ReasonTooLarge, "%s is over the limit of %d bytes for a request; "+
			"store it elsewhere and send a reference", sourceName(path), wire.MaxRequestBytes)
	}
	return text, err
}

// readPast reads at most one byte past a limit, and gives way to an interrupt.
func (std *streams) readPast(ctx context.Context, path string, limit int64) (string, error) {
	source := std.stdin
	if path != stdinPath {
		file, err := os.Open(path)
		if err != nil {
			return "", refuse.Invalid("%v", err)
		}
		defer file.Close()
		source = file
	}
	if output.IsTerminal(source) {
		std.notes.Line("Reading from the terminal; end with Ctrl-D.")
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

func checkUTF8(what, text string) error {
	if line := textfile.InvalidLine(text); line > 0 {
		return refuse.Invalid("%s is not UTF-8 text, at line %d; convert it to UTF-8, or encode other bytes as base64", what, line)
	}
	return nil
}

func sourceName(path string) string {
	if path == stdinPath {
		return "standard input"
	}
	return path
}
