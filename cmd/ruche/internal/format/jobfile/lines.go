package jobfile

import (
	"encoding/json"
	"strings"
	"unicode"
)

// splitLines returns the lines, with "" for blank ones, or else a problem with the whole file.
func splitLines(text string) ([]string, *Problem) {
	// In a file with no LF, the lines end in CR.
	if !strings.Contains(strings.TrimSpace(text), "\n") {
		text = strings.ReplaceAll(text, "\r", "\n")
	}
	lines := strings.Split(text, "\n")
	first := 0
	for i, line := range lines {
		// Files that were concatenated have a byte order mark in the middle, and some Windows tools end a file with Ctrl-Z.
		lines[i] = strings.TrimFunc(line, func(r rune) bool { return unicode.IsSpace(r) || r == '\uFEFF' || r == '\x1a' })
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
