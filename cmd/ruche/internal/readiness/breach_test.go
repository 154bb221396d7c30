package readiness

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/ruchehq/ruche/internal/wire"
)

// breach makes a node misbehave.
type breach struct {
	// edit sees each request on its way in, and each reply on its way out.
	edit func(proto.Message)
	// allows is a refusal that becomes a success.
	allows string
}

func editing[M proto.Message](edit func(M)) breach {
	return breach{edit: func(message proto.Message) {
		if m, ok := message.(M); ok {
			edit(m)
		}
	}}
}

func (b breach) apply(t *testing.T, kind protoreflect.MessageDescriptor, data []byte) []byte {
	known, err := protoregistry.GlobalTypes.FindMessageByName(kind.FullName())
	if err != nil || b.edit == nil {
		return data
	}
	message := known.New().Interface()
	if err := proto.Unmarshal(data, message); err != nil {
		t.Errorf("%s: %v", kind.Name(), err)
	}
	b.edit(message)
	data, _ = proto.Marshal(message)
	return data
}

// serve returns the URL of a server that is the node with this breach.
func (b breach) serve(t *testing.T, node string) string {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var method protoreflect.MethodDescriptor
		body, _ := io.ReadAll(r.Body)
		for _, m := range wire.Methods() {
			if wire.Path(m) == r.URL.Path {
				method, body = m, b.apply(t, m.Input(), body)
			}
		}
		onward, _ := http.NewRequestWithContext(r.Context(), r.Method, node+r.URL.Path, bytes.NewReader(body))
		onward.Header = r.Header.Clone()
		onward.Header.Del("Accept-Encoding")
		res, err := http.DefaultClient.Do(onward)
		if err != nil {
			t.Error(err)
			return
		}
		defer res.Body.Close()
		body, _ = io.ReadAll(res.Body)
		w.Header().Set("Content-Type", r.Header.Get("Content-Type"))
		switch {
		case res.StatusCode == http.StatusOK:
			body = b.apply(t, method.Output(), body)
		case b.allows != "" && strings.EqualFold(res.Header.Get("Ruche-Reason"), b.allows):
			body = nil
		default:
			w.Header().Set("Content-Type", res.Header.Get("Content-Type"))
			w.Header().Set("Ruche-Reason", res.Header.Get("Ruche-Reason"))
			w.WriteHeader(res.StatusCode)
		}
		_, _ = w.Write(body)
	}))
	server.Config.Protocols = new(http.Protocols)
	server.Config.Protocols.SetHTTP1(true)
	server.Config.Protocols.SetUnencryptedHTTP2(true)
	server.Start()
	t.Cleanup(server.Close)
	return server.URL
}
