// Package textfile turns the bytes of a file that a user saved into UTF-8 text. A file is UTF-8,
// or UTF-16 if its byte order mark says so. The package knows no file format and guesses no encoding.
package textfile

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Decode returns a file's text, without a byte order mark. The caller adds the file's name to an error.
func Decode(raw string) (string, error) {
	text, err := toUTF8(raw)
	switch {
	case err != nil:
		return "", err
	case !utf8.ValidString(text):
		return "", fmt.Errorf("it is not UTF-8 text, at line %d; save it as UTF-8", InvalidLine(text))
	case strings.Contains(text, "\x00"):
		return "", errors.New("it holds a NUL, so it is UTF-16 with no byte order mark, UTF-32, or not text; save it as UTF-8")
	case !utf8.ValidString(raw) && !isUTF16Of(raw, text):
		return "", errors.New("its UTF-16 holds half of a character; the file was probably cut or damaged")
	}
	// A tool that adds a mark may not have looked for one.
	return strings.TrimLeft(text, "\uFEFF"), nil
}

// ReadPEM reads certificates or a key. It does not check the text, since the comments in a PEM file may be in any encoding.
func ReadPEM(path string) ([]byte, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	text, err := toUTF8(string(data))
	return []byte(text), err
}

// InvalidLine returns the number of the first line that is not UTF-8, or 0 if there is none.
func InvalidLine(text string) int {
	number := 0
	for line := range strings.Lines(text) {
		number++
		if !utf8.ValidString(line) {
			return number
		}
	}
	return 0
}

func toUTF8(raw string) (string, error) {
	text, _, err := transform.String(unicode.BOMOverride(transform.Nop), raw)
	return text, err
}

// isUTF16Of reports whether decoding lost nothing. The decoder replaces bad UTF-16 with U+FFFD, and returns no error.
func isUTF16Of(raw, text string) bool {
	for _, order := range []unicode.Endianness{unicode.LittleEndian, unicode.BigEndian} {
		encoded, _ := unicode.UTF16(order, unicode.IgnoreBOM).NewEncoder().String("\uFEFF" + text)
		if encoded == raw {
			return true
		}
	}
	return false
}
