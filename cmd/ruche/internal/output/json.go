package output

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
)

// JSON writes a value as an indented document. A protobuf message gets the API's own names.
func (p *Printer) JSON(value any) {
	p.encode(value, "  ")
}

// JSONLine writes a value on one line, as one of a stream.
func (p *Printer) JSONLine(value any) {
	p.encode(value, "")
}

// Item wraps a protobuf message, so that it keeps the API's JSON names inside another value.
func Item(message proto.Message) json.Marshaler {
	return item{message}
}

// Items is [Item] for a list.
func Items[M proto.Message](messages []M) []json.Marshaler {
	items := make([]json.Marshaler, len(messages))
	for i, message := range messages {
		items[i] = item{message}
	}
	return items
}

type item struct{ message proto.Message }

// MarshalJSON leaves the layout to the encoder, since protojson varies its spacing on purpose.
func (i item) MarshalJSON() ([]byte, error) {
	return protojson.MarshalOptions{EmitDefaultValues: true}.Marshal(i.message)
}

func (p *Printer) encode(value any, indent string) {
	if message, ok := value.(proto.Message); ok {
		value = item{message}
	}
	var document bytes.Buffer
	encoder := json.NewEncoder(&document)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", indent)
	p.err = cmp.Or(p.err, encoder.Encode(value))

	// JSON escapes only the controls below a space. The others can stand only inside strings.
	var safe strings.Builder
	for _, r := range document.String() {
		if r > ' ' && isControl(r) {
			fmt.Fprintf(&safe, `\u%04x`, r)
		} else {
			safe.WriteRune(r)
		}
	}
	p.Raw(safe.String())
}
