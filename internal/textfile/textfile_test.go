package textfile

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestEachEncodingGivesTheSameText(t *testing.T) {
	const want = "é\r\n😀\uFFFD"
	for name, raw := range map[string]string{
		"UTF-8":             want,
		"UTF-8 with a mark": "\uFEFF" + want,
		"two marks":         "\uFEFF\uFEFF" + want,
		"UTF-16LE":          "\xff\xfe\xe9\x00\r\x00\n\x00\x3d\xd8\x00\xde\xfd\xff",
		"UTF-16BE":          "\xfe\xff\x00\xe9\x00\r\x00\n\xd8\x3d\xde\x00\xff\xfd",
	} {
		if got, err := Decode(raw); err != nil || got != want {
			t.Errorf("%s gives %q, %v", name, got, err)
		}
	}
	for _, raw := range []string{"", "\uFEFF", "\xff\xfe", "\xfe\xff"} {
		if got, err := Decode(raw); err != nil || got != "" {
			t.Errorf("%q gives %q, %v", raw, got, err)
		}
	}
}

// The decoder works in chunks, so a character must be able to straddle two.
func TestLongUTF16IsReadWhole(t *testing.T) {
	got, err := Decode("\xff\xfe" + strings.Repeat("a\x00\x3d\xd8\x00\xde", 10_000))
	if err != nil || got != strings.Repeat("a😀", 10_000) {
		t.Errorf("got %d bytes, %v", len(got), err)
	}
}

func TestInvalidTextIsRefusedAndNotRepaired(t *testing.T) {
	for raw, cause := range map[string]string{
		"a\ncaf\xe9":                    "not UTF-8 text, at line 2",
		"\uFEFFcaf\xe9":                 "not UTF-8 text, at line 1",
		"a\x00:\x00":                    "UTF-16 with no byte order mark",
		"\xff\xfe\x00\x00a\x00\x00\x00": "UTF-32",
		"\xff\xfea\x00b":                "half of a character",
		"\xff\xfe\x3d\xd8a\x00":         "half of a character",
		"\xfe\xff\x00a\xd8\x3d":         "half of a character",
	} {
		if got, err := Decode(raw); !strings.Contains(fmt.Sprint(err), cause) {
			t.Errorf("%q gives %q, %v; want %q", raw, got, err, cause)
		}
	}
}

func TestPEMIsDecodedAndKeepsItsComments(t *testing.T) {
	path := filepath.Join(t.TempDir(), "ca.pem")
	for raw, want := range map[string]string{"\uFEFF--": "--", "\xff\xfe-\x00-\x00": "--", "# caf\xe9\n--": "# caf\xe9\n--"} {
		if err := os.WriteFile(path, []byte(raw), 0o600); err != nil {
			t.Fatal(err)
		}
		if got, err := ReadPEM(path); err != nil || string(got) != want {
			t.Errorf("%q gives %q, %v", raw, got, err)
		}
	}
}
