package history

import (
	"bufio"
	"encoding/json"
	"errors"
	"io"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/ruchehq/ruche/api"
)

// Message returns a new message of the contract, such as PutResponse.
func Message(name string) (proto.Message, error) {
	kind, err := protoregistry.GlobalTypes.FindMessageByName(protoreflect.FullName(api.Contract + "." + name))
	if err != nil {
		return nil, err
	}
	return kind.New().Interface(), nil
}

// opJSON is an Op with its messages in the API's JSON encoding.
type opJSON struct {
	Process, Agent, Node, Name string
	Start, End                 time.Duration
	Request                    json.RawMessage
	Response                   json.RawMessage `json:",omitempty"`
	Error                      json.RawMessage `json:",omitempty"`
}

// MarshalJSON implements json.Marshaler.
func (o *Op) MarshalJSON() ([]byte, error) {
	w := opJSON{Process: o.Process, Agent: o.Agent, Node: o.Node, Name: o.Name(), Start: o.Start, End: o.End}
	var requestErr, replyErr error
	w.Request, requestErr = protojson.Marshal(o.Request)
	if o.Err != nil {
		w.Error, replyErr = protojson.Marshal(o.Err)
	} else {
		w.Response, replyErr = protojson.Marshal(o.Response)
	}
	data, err := json.Marshal(w)
	return data, errors.Join(requestErr, replyErr, err)
}

// UnmarshalJSON implements json.Unmarshaler.
func (o *Op) UnmarshalJSON(data []byte) (err error) {
	var w opJSON
	if err := json.Unmarshal(data, &w); err != nil {
		return err
	}
	*o = Op{Process: w.Process, Agent: w.Agent, Node: w.Node, Start: w.Start, End: w.End}
	o.Request, err = Message(w.Name + "Request")
	if err != nil {
		return err
	}
	if w.Error != nil {
		o.Err = &api.Error{}
		err = protojson.Unmarshal(w.Error, o.Err)
	} else {
		o.Response, err = Message(w.Name + "Response")
		if err != nil {
			return err
		}
		err = protojson.Unmarshal(w.Response, o.Response)
	}
	return errors.Join(err, protojson.Unmarshal(w.Request, o.Request))
}

// Write writes one Record per line.
func (h *History) Write(to io.Writer) (err error) {
	buffered := bufio.NewWriter(to)
	out := json.NewEncoder(buffered)
	for _, incident := range h.Incidents {
		err = errors.Join(err, out.Encode(Record{Incident: &incident}))
	}
	for _, window := range h.Windows {
		err = errors.Join(err, out.Encode(Record{Window: &window}))
	}
	for _, hold := range h.Holds {
		err = errors.Join(err, out.Encode(Record{Hold: &hold}))
	}
	for i := 0; i < len(h.Ops) && err == nil; i++ {
		err = out.Encode(Record{Op: h.Ops[i]})
	}
	return errors.Join(err, buffered.Flush())
}

// Read adds what Write wrote. A writer that was killed may have left half a line, which is dropped.
func (h *History) Read(from io.Reader) error {
	for in := json.NewDecoder(from); ; {
		var r Record
		if err := in.Decode(&r); errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return nil
		} else if err != nil {
			return err
		}
		h.Add(r)
	}
}
