package relay

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"maps"
	"net/http"
	"path"
	"strings"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/rpcerror"
	"github.com/ruchehq/ruche/internal/wire"
)

// envelopeBytes is the size of the flags and the length that gRPC puts before a message.
const envelopeBytes = 5

// page is a whole HTTP response.
type page struct {
	status          int
	header, trailer http.Header
	body            []byte
}

// serveUnary passes the bytes on as they are, so that the node judges the client's own encoding.
func (r *Relay) serveUnary(node *api.Endpoint, w http.ResponseWriter, req *http.Request) {
	body, err := io.ReadAll(req.Body)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	operation := path.Base(req.URL.Path)
	if req.URL.Path == wire.DiscoveryPath {
		operation = "Describe"
	}
	var answer page
	fetch := func() (err error) {
		answer, err = r.fetch(req.Context(), req.Method, node.Url+req.URL.RequestURI(), req.Header, body)
		return err
	}

	var fault Fault
	if method := methods[operation]; method == nil {
		// A probe, such as /livez.
		fault.LoseReply = fetch() != nil
	} else {
		call := &Call{Node: node, Operation: operation, Request: newMessage(method.Input())}
		// The node refuses what cannot be decoded.
		_ = decode(req.Header, body, call.Request)
		fault = r.carry(req.Context(), call, func() (Reply, error) {
			if err := fetch(); err != nil {
				return Reply{}, err
			}
			return r.read(operation, &answer)
		})
	}

	if r.AsProxy.Load() {
		w.Header().Set("Via", "1.1 relay")
	}
	switch {
	case fault.LoseRequest || fault.LoseReply:
		panic(http.ErrAbortHandler)
	case fault.BadGateway:
		http.Error(w, "Bad Gateway", http.StatusBadGateway)
	case fault.Refuse != "":
		_ = connect.NewErrorWriter().Write(w, req, rpcerror.Wrap(r.refusal(fault.Refuse)))
	default:
		answer.write(w)
	}
}

// Resend sends a node a copy of a call, as a network that had delayed it would. The copy is not recorded.
func (r *Relay) Resend(call Call) (Reply, error) {
	body, err := proto.Marshal(call.Request)
	if err != nil {
		return Reply{}, err
	}
	header := http.Header{"Content-Type": {"application/proto"}, "Authorization": {"Bearer " + r.Token}}
	answer, err := r.fetch(r.ctx, http.MethodPost, call.Node.Url+wire.Path(methods[call.Operation]), header, body)
	if err != nil {
		return Reply{}, err
	}
	return r.read(call.Operation, &answer)
}

func (r *Relay) fetch(ctx context.Context, method, url string, header http.Header, body []byte) (page, error) {
	req, err := http.NewRequestWithContext(ctx, method, url, bytes.NewReader(body))
	if err != nil {
		return page{}, err
	}
	req.Header = header.Clone()
	if token := r.tokenFor(header); token != "" {
		req.Header.Set("Authorization", "Bearer "+token)
	}
	res, err := r.upstream.Do(req)
	if err != nil {
		return page{}, err
	}
	defer res.Body.Close()
	body, err = io.ReadAll(res.Body)
	return page{res.StatusCode, res.Header, res.Trailer, body}, err
}

// read decodes a node's answer, and hides the nodes' addresses in it.
func (r *Relay) read(operation string, answer *page) (Reply, error) {
	if reason := cmp.Or(answer.header.Get("Ruche-Reason"), answer.trailer.Get("Ruche-Reason")); reason != "" {
		return Reply{Reason: reason}, nil
	}
	if answer.status != http.StatusOK {
		return Reply{Reason: http.StatusText(answer.status)}, nil
	}
	response := newMessage(methods[operation].Output())
	err := decode(answer.header, answer.body, response)
	if err == nil && r.hideNodes(response) {
		answer.header.Del("Content-Length")
		answer.body, err = encode(answer.header, response)
	}
	return Reply{Response: response}, err
}

// refusal returns one such as a node gives, with the header of the latest reply.
func (r *Relay) refusal(reason string) *api.Error {
	refusal := refuse.With(reason, "the relay refused this attempt")
	if reason == api.ReasonOutcomeUnknown || reason == api.ReasonCallForgotten {
		refusal.Applied = api.Applied_APPLIED_UNKNOWN
	}
	for _, call := range r.Calls(func(call Call) bool { return call.Response != nil }) {
		refusal.Header = call.Response.(interface{ GetHeader() *api.Header }).GetHeader()
	}
	return refusal
}

func (p page) write(w http.ResponseWriter) {
	maps.Copy(w.Header(), p.header)
	for name, values := range p.trailer {
		w.Header()[http.TrailerPrefix+name] = values
	}
	w.WriteHeader(p.status)
	// It fails only if the client has gone.
	_, _ = w.Write(p.body)
}

func encodingOf(header http.Header) (isGRPC, isBinary bool) {
	kind := header.Get("Content-Type")
	isGRPC = strings.HasPrefix(kind, "application/grpc")
	return isGRPC, strings.HasSuffix(kind, "proto") || isGRPC && !strings.HasSuffix(kind, "json")
}

func decode(header http.Header, body []byte, into proto.Message) error {
	isGRPC, isBinary := encodingOf(header)
	isCompressed := header.Get("Content-Encoding") == "gzip"
	if isGRPC {
		if len(body) < envelopeBytes {
			return errors.New("the body holds no gRPC message")
		}
		isCompressed, body = body[0] == 1, body[envelopeBytes:]
	}
	if isCompressed {
		inflater, err := gzip.NewReader(bytes.NewReader(body))
		if err != nil {
			return err
		}
		body, err = io.ReadAll(inflater)
		if err != nil {
			return err
		}
	}
	if isBinary {
		return proto.Unmarshal(body, into)
	}
	return protojson.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(body, into)
}

func encode(header http.Header, message proto.Message) ([]byte, error) {
	isGRPC, isBinary := encodingOf(header)
	marshal := protojson.MarshalOptions{EmitDefaultValues: true}.Marshal
	if isBinary {
		marshal = proto.Marshal
	}
	body, err := marshal(message)
	if isGRPC {
		envelope := binary.BigEndian.AppendUint32([]byte{0}, uint32(len(body)))
		body = append(envelope, body...)
	}
	return body, err
}
