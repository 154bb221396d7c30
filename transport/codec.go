package transport

import (
	"bytes"
	"encoding/json"
	"fmt"
	"regexp"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
)

// rawRequest is a request as it arrived. Handlers decode it themselves, because
// Connect's own refusal of a malformed one would carry no reason.
type rawRequest struct {
	data   []byte
	isJSON bool
}

// rawResponse is a response in protobuf's binary form.
type rawResponse struct {
	data []byte
	kind protoreflect.MessageDescriptor
}

// handlerOptions turns off Connect's compression. Replies get none, and requests are inflated before it sees them.
func handlerOptions() connect.HandlerOption {
	return connect.WithHandlerOptions(
		connect.WithCodec(codec{"proto"}),
		connect.WithCodec(codec{"json"}),
		connect.WithCodec(codec{"json; charset=utf-8"}),
		connect.WithCompression("gzip", nil, nil),
	)
}

type codec struct {
	name string
}

func (c codec) Name() string {
	return c.name
}

func (c codec) isJSON() bool {
	return c.name != "proto"
}

func (c codec) Unmarshal(data []byte, into any) error {
	if r, ok := into.(*rawRequest); ok {
		// Connect reuses its buffer.
		*r = rawRequest{bytes.Clone(data), c.isJSON()}
		return nil
	}
	if c.isJSON() {
		return protojson.Unmarshal(data, into.(proto.Message))
	}
	return proto.Unmarshal(data, into.(proto.Message))
}

func (c codec) Marshal(value any) ([]byte, error) {
	message, _ := value.(proto.Message)
	if e, ok := value.(*rawResponse); ok {
		if !c.isJSON() {
			return e.data, nil
		}
		message = newMessage(e.kind)
		if err := proto.Unmarshal(e.data, message); err != nil {
			return nil, err
		}
	}
	if !c.isJSON() {
		return proto.Marshal(message)
	}
	// Readers need not know that an absent field means zero.
	spaced, err := protojson.MarshalOptions{EmitDefaultValues: true}.Marshal(message)
	if err != nil {
		return nil, err
	}
	// protojson varies its spacing from build to build on purpose.
	var out bytes.Buffer
	err = json.Compact(&out, spaced)
	return append(out.Bytes(), '\n'), err
}

func newMessage(kind protoreflect.MessageDescriptor) proto.Message {
	messageType, err := protoregistry.GlobalTypes.FindMessageByName(kind.FullName())
	if err != nil {
		panic(fmt.Sprintf("transport: %s is not registered", kind.FullName()))
	}
	return messageType.New().Interface()
}

var protojsonPrefix = regexp.MustCompile(`^proto:[\s\x{a0}]*`)

// binary returns the request in protobuf's binary form. JSON with an unknown
// field is refused, since a misspelt guard would otherwise guard nothing.
func (r *rawRequest) binary(kind protoreflect.MessageDescriptor) ([]byte, *api.Error) {
	if !r.isJSON {
		return r.data, nil
	}
	text := bytes.TrimSpace(bytes.TrimPrefix(r.data, []byte("\uFEFF")))
	if len(text) == 0 {
		return nil, nil
	}
	message := newMessage(kind)
	if err := protojson.Unmarshal(text, message); err != nil {
		return nil, refuse.Invalid("the JSON is not a %s: %.200s; its fields are %s",
			kind.Name(), protojsonPrefix.ReplaceAllString(err.Error(), ""), fieldNames(kind))
	}
	data, err := proto.Marshal(message)
	if err != nil {
		return nil, refuse.Invalid("the JSON is not a %s: %v", kind.Name(), err)
	}
	return data, nil
}

func fieldNames(kind protoreflect.MessageDescriptor) string {
	names := kind.Fields().Get(0).JSONName()
	for i := 1; i < kind.Fields().Len(); i++ {
		names += ", " + kind.Fields().Get(i).JSONName()
	}
	return names
}
