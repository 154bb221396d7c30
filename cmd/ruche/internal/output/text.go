package output

import (
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/timestamppb"
)

// isControl reports whether r makes a terminal move, restyle or reorder text.
func isControl(r rune) bool {
	return unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}

// isInvisible reports whether r is not displayed, though a model may read it. Three such characters
// are allowed, since emoji and some scripts need them.
func isInvisible(r rune) bool {
	return unicode.In(r, unicode.Cf, unicode.Variation_Selector, unicode.Other_Default_Ignorable_Code_Point) &&
		!strings.ContainsRune("\u200c\u200d\ufe0f", r)
}

// Escape replaces control and invisible characters with escapes, except those in keep. Bytes that are not UTF-8 become U+FFFD.
func Escape(text, keep string) string {
	var safe strings.Builder
	for _, r := range text {
		// Most text is printable ASCII, for which the Unicode tables are slow.
		isPlain := ' ' <= r && r <= '~'
		if !isPlain && (isControl(r) || isInvisible(r)) && !strings.ContainsRune(keep, r) {
			safe.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		} else {
			safe.WriteRune(r)
		}
	}
	return safe.String()
}

// Brief cuts text down to fit a table's cell.
func Brief(text string) string {
	const width = 60
	text = strings.TrimRight(text, "\r\n")
	if start := fmt.Sprintf("%.*s", width, text); start != text {
		return start + "…"
	}
	return text
}

// Enum returns an enum's value as people say it: DELIVERY_STATE_READ is "read". The unspecified value is "".
func Enum(value protoreflect.Enum) string {
	values := value.Descriptor().Values()
	switch known := values.ByNumber(value.Number()); {
	case value.Number() == 0:
		return ""
	case known == nil:
		return strconv.Itoa(int(value.Number()))
	default:
		prefix := strings.TrimSuffix(string(values.ByNumber(0).Name()), "UNSPECIFIED")
		return strings.ToLower(strings.ReplaceAll(strings.TrimPrefix(string(known.Name()), prefix), "_", "-"))
	}
}

// Time returns a moment in local time, or "" if there is none.
func Time(t *timestamppb.Timestamp) string {
	if t == nil {
		return ""
	}
	return t.AsTime().Local().Format(time.DateTime)
}

// YesNo returns "yes" or "no".
func YesNo(yes bool) string {
	if yes {
		return "yes"
	}
	return "no"
}

// Command returns words as a line that a shell splits back into them.
func Command(words ...string) string {
	special := func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("-_./:=,@+", r)
	}
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = word
		if word == "" || strings.ContainsFunc(word, special) {
			quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(quoted, " ")
}
