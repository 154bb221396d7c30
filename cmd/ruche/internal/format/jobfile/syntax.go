package jobfile

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/ruchehq/ruche/internal/refuse"
)

const byteOrderMark = '\uFEFF'

// split returns the lines, with "" for blank ones, or else a problem of the whole file.
func split(text string) ([]string, *Problem) {
	// JSON begins with ASCII, so in a wider encoding a NUL is among its first bytes.
	start := text[:min(len(text), 4)]
	if strings.HasPrefix(start, "\xff\xfe") || strings.HasPrefix(start, "\xfe\xff") || strings.Contains(start, "\x00") {
		return nil, &Problem{Line: 1, Cause: "the file is UTF-16 or is not text; save it as UTF-8 (in PowerShell: Out-File -Encoding utf8)"}
	}
	if !strings.Contains(strings.TrimSpace(text), "\n") {
		text = strings.ReplaceAll(text, "\r", "\n")
	}
	lines := strings.Split(text, "\n")
	first := 0
	for i, line := range lines {
		// Files that were joined have a mark in the middle, and some Windows tools end one with Ctrl-Z.
		lines[i] = strings.TrimFunc(line, func(r rune) bool { return unicode.IsSpace(r) || r == byteOrderMark || r == '\x1a' })
		if lines[first] == "" {
			first = i
		}
	}
	switch line := lines[first]; {
	case line == "":
		return nil, &Problem{Line: 1, Cause: `there are no tasks; write one on each line, such as {"queue": "build", "body": "Compile"}`}
	case line[0] == '[' && json.Valid([]byte(strings.Join(lines, "\n"))):
		return nil, &Problem{Line: first + 1, Cause: "the file is one JSON list; put each task on a line of its own, as jq -c '.[]' does"}
	case line == "{":
		return nil, &Problem{Line: first + 1, Cause: "a task is spread over several lines; put each on one line, as jq -c . does"}
	}
	return lines, nil
}

// member is a field as it was written.
type member struct {
	name  string
	value json.RawMessage
}

// parseObject keeps repeated fields, which decoding into a map or a struct would hide.
func parseObject(line string) (members []member, err error) {
	if err := checkSyntax(line); err != nil {
		return nil, err
	}
	decoder := json.NewDecoder(strings.NewReader(line))
	if _, err := decoder.Token(); err != nil {
		return nil, err
	}
	for decoder.More() {
		name, err := decoder.Token()
		if err != nil {
			return nil, err
		}
		m := member{name: fmt.Sprint(name)}
		if err := decoder.Decode(&m.value); err != nil {
			return nil, err
		}
		members = append(members, m)
	}
	return members, nil
}

func checkSyntax(line string) error {
	if !utf8.ValidString(line) {
		before, _, _ := strings.Cut(strings.ToValidUTF8(line, "\xff"), "\xff")
		return fmt.Errorf("the text is not UTF-8, at byte 0x%02X after %s; save the file as UTF-8", line[len(before)], tail(before))
	}
	var value json.RawMessage
	var syntax *json.SyntaxError
	switch err := json.Unmarshal([]byte(line), &value); {
	case strings.HasPrefix(line, "#") || strings.HasPrefix(line, "//"):
		return errors.New("JSON Lines has no comments; remove the line")
	case errors.As(err, &syntax):
		return malformed(line, syntax)
	case err == nil && line[0] != '{':
		return fmt.Errorf(`the line is %s, not an object such as {"body": "Compile"}`, kindOf(value))
	default:
		return err
	}
}

func malformed(line string, syntax *json.SyntaxError) error {
	if strings.Contains(syntax.Error(), "unexpected end") {
		return errors.New(`malformed JSON: the line ends before the task does; keep each on one line, with \n for a line break in text`)
	}
	at := max(int(syntax.Offset)-1, 0)
	before := line[:at]
	// The decoder quotes one byte of a longer character.
	found, _ := utf8.DecodeRuneInString(line[at:])
	advice := ""
	switch {
	case strings.ContainsRune("'‘’“”", found):
		advice = `; use straight double quotes (")`
	case json.Valid([]byte(before)) && line[0] == '{':
		advice = "; a line holds one task and nothing after it"
	case (found == '}' || found == ']') && strings.HasSuffix(strings.TrimSpace(before), ","):
		advice = "; remove the last comma"
	case strings.Contains(syntax.Error(), "escape"):
		advice = `; write a backslash as \\`
	case strings.Contains(syntax.Error(), "in string literal"):
		advice = `; write a control character as an escape, such as \t`
	}
	return fmt.Errorf("malformed JSON: %q is unexpected after %s%s", found, tail(before), advice)
}

// tail quotes the end of some text, to point at what follows it.
func tail(text string) string {
	const most = 24
	if runes := []rune(text); len(runes) > most {
		text = "…" + string(runes[len(runes)-most:])
	}
	if text == "" {
		return "the start of the line"
	}
	if strings.Contains(text, "`") {
		return refuse.Quote(text)
	}
	return "`" + text + "`"
}

func kindOf(value json.RawMessage) string {
	switch value[0] {
	case '"':
		return "a string"
	case '[':
		return "a list"
	case '{':
		return "an object"
	case 't', 'f', 'n':
		return string(value)
	}
	return "a number"
}
