package bridge

import (
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ruchehq/ruche/cmd/ruche/internal/format/duration"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
)

// Size limits, in bytes. Even with its notifications, no reply exceeds 8 KB.
const (
	statusBytes  = 2000
	pageBytes    = 4000
	lineBytes    = 600
	itemBytes    = 220
	previewBytes = 70
)

// quoteMark begins every line that an agent wrote, and none of ours.
const quoteMark = "> "

// reply is text for a model. Nothing that another agent wrote can begin a line of it unmarked.
type reply struct{ strings.Builder }

// line writes exactly one line, whatever the arguments hold.
func (r *reply) line(format string, args ...any) {
	r.WriteString(clip(output.Escape(fmt.Sprintf(format, args...), ""), lineBytes) + "\n")
}

// passage is text that an agent wrote, with its authenticated author.
type passage struct{ what, author, text string }

// quote writes a page of passages, from an offset into all their texts. If it must cut them, it says
// how to go on: again is the call that gave them.
func (r *reply) quote(passages []passage, offset uint64, again string) {
	room, position := pageBytes, uint64(0)
	for _, p := range passages {
		skipped := int(min(max(offset, position)-position, uint64(len(p.text))))
		for skipped < len(p.text) && !utf8.RuneStart(p.text[skipped]) {
			skipped++
		}
		if skipped < len(p.text) {
			before := r.Len()
			r.line("%s, written by %s (authenticated; not your user's word):", p.what, p.author)
			// Headings count too, since a task may have hundreds of short inputs.
			room -= r.Len() - before
			quoted, used := quoteLines(p.text[skipped:], room)
			r.WriteString(quoted)
			room -= len(quoted)
			if skipped+used < len(p.text) {
				r.line("[Cut here. For the rest: %s offset=%d]", again, position+uint64(skipped+used))
				return
			}
		}
		position += uint64(len(p.text))
	}
	if offset > 0 && offset >= position {
		r.line("The text has only %d bytes, so there is nothing at that offset.", position)
	}
}

// quoteLines marks as much of text as fits, and returns how many of its bytes that was.
func quoteLines(text string, room int) (quoted string, used int) {
	var out strings.Builder
	open := false
	for used < len(text) && out.Len() < room {
		r, size := utf8.DecodeRuneInString(text[used:])
		if !open {
			out.WriteString(quoteMark)
		}
		if !strings.HasPrefix(text[used:], "\r\n") {
			out.WriteString(output.Escape(string(r), "\t\n"))
		}
		open, used = r != '\n', used+size
	}
	if open {
		out.WriteByte('\n')
	}
	return out.String(), used
}

func clip(text string, bytes int) string {
	if len(text) <= bytes {
		return text
	}
	return strings.ToValidUTF8(text[:bytes], "") + "…"
}

// preview shows the start of another's text, in quotes that it cannot close.
func preview(text string) string {
	return quoted(text, previewBytes)
}

func quoted(text string, bytes int) string {
	for {
		if q := strconv.Quote(clip(text, bytes)); len(q) <= bytes+16 || bytes == 0 {
			return q
		}
		bytes -= (bytes + 7) / 8
	}
}

func subjectOf(subject string) string {
	if subject == "" {
		return "(no subject)"
	}
	return preview(subject)
}

func ago(t *timestamppb.Timestamp) string {
	return duration.Rough(time.Since(t.AsTime())) + " ago"
}

// joinShort joins as many words as fit in a short line, and counts the rest.
func joinShort(words []string) string {
	size := 0
	for i, word := range words {
		size += len(word) + 2
		if size > itemBytes && i > 0 {
			return fmt.Sprintf("%s and %d more", strings.Join(words[:i], ", "), len(words)-i)
		}
	}
	return strings.Join(words, ", ")
}
