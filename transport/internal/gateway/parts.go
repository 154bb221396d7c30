package gateway

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/wire"
)

// A message's parts are taken out of the request before the A2A library reads it. The library keeps a request in memory
// until its reply has ended, which can take days, and it would round the numbers in a data part.

const (
	maxParts = 1000
	// maxBodyBytes is the highest that a swarm's own limit on a body can be.
	maxBodyBytes = wire.MaxRequestBytes / 2
	// maxEnvelopeBytes bounds a request without its parts.
	maxEnvelopeBytes = 64 << 10

	typeJSON    = "application/json"
	typeURIList = "text/uri-list"
)

// lenient replaces half of a surrogate pair, which JavaScript sends for text that was cut in the middle of an emoji.
var lenient = jsontext.AllowInvalidUTF8(true)

// content is a message's parts as Ruche stores them.
type content struct {
	body, contentType string
	files             []file
	// refusal says why the parts cannot be stored. It is reported once the request's id is known.
	refusal *api.Error
}

type file struct {
	name, contentType string
	data              []byte
}

type part struct {
	Text      *string        `json:"text"`
	Data      jsontext.Value `json:"data"`
	Raw       []byte         `json:"raw"`
	URL       string         `json:"url"`
	Filename  string         `json:"filename"`
	MediaType string         `json:"mediaType"`
}

// splitRequest returns a request with an empty list in place of its message's parts, and their content.
// Neither shares memory with body.
func splitRequest(body []byte) (envelope []byte, _ content, _ *api.Error) {
	body = bytes.TrimPrefix(body, []byte("\uFEFF"))
	decoder := jsontext.NewDecoder(bytes.NewBuffer(body), lenient)
	found := content{refusal: noParts()}
	// The parts are at body[start:end].
	start, end := 0, 0
	for {
		if int(decoder.InputOffset())-(end-start) > maxEnvelopeBytes {
			return nil, content{}, envelopeTooLarge()
		}
		token, err := decoder.ReadToken()
		atParts := end == 0 && token.Kind() == '"' && decoder.StackDepth() == 3 && decoder.StackPointer() == "/params/message/parts"
		if atParts {
			var parts jsontext.Value
			parts, err = decoder.ReadValue()
			end = int(decoder.InputOffset())
			start = end - len(parts)
			found = contentOf(parts)
		}
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return nil, content{}, refuse.With(reasonNotJSON, "the request cannot be parsed: %v", err)
		}
	}
	switch {
	case len(body)-(end-start) > maxEnvelopeBytes:
		return nil, content{}, envelopeTooLarge()
	case end == 0:
		return withParams(body), found, nil
	}
	return slices.Concat(body[:start], []byte("[]"), body[end:]), found, nil
}

// withParams copies a request, and gives it empty params if it has none. JSON-RPC allows that, and the A2A library does not.
func withParams(body []byte) []byte {
	var fields map[string]jsontext.Value
	if json.Unmarshal(body, &fields, lenient) != nil || len(fields) == 0 || fields["params"] != nil {
		return bytes.Clone(body)
	}
	return bytes.Replace(body, []byte("{"), []byte(`{"params":{},`), 1)
}

func envelopeTooLarge() *api.Error {
	return refuse.With(api.ReasonTooLarge, "apart from its message's parts, a request has at most %d KiB; put the rest in a part",
		maxEnvelopeBytes>>10)
}

func noParts() *api.Error {
	return refuse.Invalid("the message has no parts; give it a list of them")
}

// contentOf makes the body from the text and data parts, in order and on separate lines. Any part with a file name is a file.
func contentOf(list jsontext.Value) content {
	parts, refusal := decodeParts(list)
	if refusal != nil {
		return content{refusal: refusal}
	}
	var (
		c     content
		lines []string
	)
	for _, p := range parts {
		switch {
		case p.Raw != nil:
			c.addFile(p.Filename, "", p.MediaType, p.Raw)
		case p.URL != "":
			c.addFile(p.Filename, ".url", typeURIList, []byte(p.URL+"\n"))
		case p.Filename != "":
			c.addFile(p.Filename, "", p.contentType(), []byte(p.text()))
		default:
			lines, c.contentType = append(lines, p.text()), p.contentType()
		}
	}
	if len(lines) > 1 {
		c.contentType = ""
	}
	c.body = strings.Join(lines, "\n")
	if len(c.body) > maxBodyBytes {
		return content{refusal: refuse.With(api.ReasonTooLarge, "the text and data parts have %d bytes; send long text as a file", len(c.body))}
	}
	var names []string
	for _, f := range c.files {
		names = append(names, f.name)
	}
	c.refusal = wire.CheckAttachmentNames(names...)
	return c
}

func decodeParts(list jsontext.Value) (parts []part, _ *api.Error) {
	decoder := jsontext.NewDecoder(bytes.NewBuffer(list), lenient)
	if token, _ := decoder.ReadToken(); token.Kind() != '[' || decoder.PeekKind() == ']' {
		return nil, noParts()
	}
	for decoder.PeekKind() != ']' {
		if len(parts) == maxParts {
			return nil, refuse.With(api.ReasonTooLarge, "a message has at most %d parts; join some", maxParts)
		}
		var p part
		if err := json.UnmarshalDecode(decoder, &p); err != nil {
			return nil, refuse.Invalid("part %d has a field of the wrong type, or raw is not in base64 (%v)", len(parts)+1, err)
		}
		if p.kinds() != 1 {
			return nil, refuse.Invalid("part %d must have exactly one of text, data, raw and url", len(parts)+1)
		}
		parts = append(parts, p)
	}
	return parts, nil
}

// kinds counts the kinds of content that a part has. Some clients send null for each that it lacks.
func (p part) kinds() (count int) {
	for _, has := range []bool{p.Text != nil, p.Raw != nil, p.URL != "", p.Data != nil && p.Data.Kind() != 'n'} {
		if has {
			count++
		}
	}
	return count
}

// text returns a text part's text, or a data part's JSON on one line. Its keys are sorted, because some clients
// order them differently each time, and a message that is sent again must have the same body.
func (p part) text() string {
	if p.Text != nil {
		return *p.Text
	}
	// The decoder has checked the value, so this cannot fail.
	_ = p.Data.Compact(lenient, jsontext.ReorderRawObjects(true))
	return strings.ToValidUTF8(string(p.Data), "\uFFFD")
}

func (p part) contentType() string {
	if p.Text != nil {
		return p.MediaType
	}
	return cmp.Or(p.MediaType, typeJSON)
}

// addFile drops any folder from a file's name, and numbers a file that has no name or the name of an earlier one.
func (c *content) addFile(name, suffix, contentType string, data []byte) {
	number := len(c.files) + 1
	name = path.Base(cmp.Or(strings.ReplaceAll(name, `\`, "/"), fmt.Sprint("file-", number))) + suffix
	if slices.ContainsFunc(c.files, func(f file) bool { return wire.Fold(f.name) == wire.Fold(name) }) {
		name = fmt.Sprint(number, "-", name)
	}
	c.files = append(c.files, file{name, contentType, data})
}
