package output

import (
	"encoding/json"
	"strings"
	"testing"
	"unicode/utf8"
)

// steering holds what sets a title, clears a screen, overwrites a line or reverses text.
const steering = "\x1b\a\b\r\x00\x7f\u009b\u0085\u202e\u2066\u2028"

func TestNoControlCharacterReachesATerminal(t *testing.T) {
	text := "a" + steering + "\x9bz"
	for name, write := range map[string]func(*Printer){
		"Line":     func(p *Printer) { p.Line("%s", text) },
		"Text":     func(p *Printer) { p.Text(text) },
		"Table":    func(p *Printer) { p.Table(Table{{text, text}}) },
		"JSON":     func(p *Printer) { p.JSON(text) },
		"JSONLine": func(p *Printer) { p.JSONLine(text) },
	} {
		var out strings.Builder
		write(To(&out))
		if got := out.String(); strings.ContainsAny(got, steering) || !utf8.ValidString(got) || !strings.Contains(got, "z") {
			t.Errorf("%s wrote %q", name, got)
		}
	}
}

func TestInvisibleCharactersAreEscaped(t *testing.T) {
	const emoji = "\u2764\ufe0f\u200d\U0001f525"
	got := Escape("go\U000e0061\u00ad\u200b\u3164\U000e0100"+emoji, "")
	want := `go\U000e0061\u00ad\u200b\u3164\U000e0100` + emoji
	if got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestJSONLosesNothingToEscaping(t *testing.T) {
	const text = "<é 🐝>\n" + steering
	var (
		out strings.Builder
		got string
	)
	To(&out).JSON(text)
	if err := json.Unmarshal([]byte(out.String()), &got); err != nil || got != text {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestTextCannotForgeALineOrACell(t *testing.T) {
	var out strings.Builder
	p := To(&out)
	p.Table(Table{{"a\tb", "c\nd"}, {"", "é"}})
	p.Text("one\r\n\ttwo\n")
	if want := "a\\tb  c\\nd\n-     é\n    one\n    \ttwo\n"; out.String() != want {
		t.Errorf("got %q, want %q", out.String(), want)
	}
}

func TestCommandQuotesForAShell(t *testing.T) {
	if got, want := Command("ruche", "a b", "", "it's", "$x", "key:a/b"), `ruche 'a b' '' 'it'\''s' '$x' key:a/b`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestAFilterEscapesCharactersThatComeInPieces(t *testing.T) {
	var out strings.Builder
	f := &filter{w: &out}
	for _, b := range []byte("é🐝\t\x1b[2J\u009b\u202e\x9b\xc2\n") {
		if n, err := f.Write([]byte{b}); n != 1 || err != nil {
			t.Fatalf("wrote %d bytes: %v", n, err)
		}
	}
	if want := "é🐝\t" + `\x1b[2J\u009b\u202e` + "\uFFFD\uFFFD\n"; out.String() != want {
		t.Errorf("got %q, want %q", out.String(), want)
	}
}
