// Package configfile reads a flat YAML or TOML file into keys and text, as they
// were written. It knows nothing of flags, or of which keys exist.
package configfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/ruchehq/ruche/internal/refuse"
)

const maxBytes = 1 << 20

// Setting is one key of a file.
type Setting struct {
	Key  string
	Line int
	// Values holds at least one text, none of them blank. Only a list has more.
	Values []string
	IsList bool
}

// Errorf reports a fault of the setting. The words follow its key.
func (s Setting) Errorf(format string, args ...any) error {
	return fmt.Errorf("line %d: %s %s", s.Line, refuse.Quote(s.Key), fmt.Sprintf(format, args...))
}

// The faults that both formats have.
const (
	isTable  = "is a table, but the file is flat; write each setting at the top level, under its flag's name"
	isNested = "has a list or a table within its list; give plain values"
	isEmpty  = "has no value; give one, or remove the key"
)

var parsers = map[string]func([]byte) ([]Setting, error){".yaml": parseYAML, ".yml": parseYAML, ".toml": parseTOML}

// Read returns a file's settings, in order. The caller adds the path to an error.
func Read(path string) ([]Setting, error) {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return nil, errors.New("it is a folder; name a .yaml, .yml or .toml file")
	}
	parse := parsers[strings.ToLower(filepath.Ext(path))]
	if parse == nil {
		return nil, errors.New("its name must end in .yaml, .yml or .toml, which tells its format")
	}
	text, err := readText(path)
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, failure.Err
	} else if err != nil {
		return nil, err
	}
	settings, err := parse(text)
	if err != nil {
		return nil, withUnseenCause(err, text)
	}
	return settings, check(settings)
}

func readText(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxBytes+1))
	switch {
	case err != nil:
		return nil, err
	case len(data) > maxBytes:
		return nil, fmt.Errorf("it is over the limit of %d bytes", maxBytes)
	case bytes.IndexByte(data, 0) >= 0:
		return nil, errors.New("it is UTF-16 or is not text; save it as UTF-8")
	case !utf8.Valid(data):
		return nil, errors.New("it is not UTF-8 text; save it as UTF-8")
	}
	return bytes.TrimPrefix(data, []byte("\uFEFF")), nil
}

// withUnseenCause points out what an editor does not show, and a parser reports as something else.
func withUnseenCause(err error, text []byte) error {
	if before, _, found := bytes.Cut(text, []byte("\u00A0")); found {
		return fmt.Errorf("%w (line %d has a no-break space; retype it as a plain one)", err, lineAfter(before))
	}
	if bytes.Count(text, []byte("\r")) > bytes.Count(text, []byte("\r\n")) {
		return fmt.Errorf("%w (lines end in a lone CR; save the file with LF or CRLF)", err)
	}
	return err
}

func lineAfter(before []byte) int {
	return bytes.Count(before, []byte("\n")) + 1
}

func check(settings []Setting) error {
	// A file that failed to be filled in may have been meant to say who acts.
	if len(settings) == 0 {
		return errors.New("it has no settings; add one, or name no config file")
	}
	lines := map[string]int{}
	for _, s := range settings {
		if first, repeated := lines[s.Key]; repeated {
			return s.Errorf("is already set on line %d; keep one", first)
		}
		lines[s.Key] = s.Line
		// A template whose variable was misspelt must not fall back on a default, such as acting as the operator.
		if len(s.Values) == 0 || slices.ContainsFunc(s.Values, func(v string) bool { return strings.TrimSpace(v) == "" }) {
			return s.Errorf(isEmpty)
		}
	}
	return nil
}
