package transport_test

import (
	"encoding/binary"
	"io"
	"net/http"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/wire"
	"github.com/ruchehq/ruche/tests/testcluster"
)

func envelope(message string) string {
	return string(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message)))) + message
}

func encode(t testing.TB, message proto.Message) string {
	data, err := proto.Marshal(message)
	check(t, err)
	return string(data)
}

func TestBadRequestsChangeNothing(t *testing.T) {
	t.Parallel()
	cluster := testcluster.Start(t, testcluster.Options{Nodes: 1})
	c := newCaller(t, cluster, cluster.Nodes[0], cluster.AddAgent("alice"))
	const (
		good = `{"key": "k", "parent": 0}`
		// field99 is an unknown field, and group opens one that nests.
		field99, group            = "\x98\x06\x01", "\x9b\x06"
		asProto, asGRPC           = "Content-Type: application/proto", "Content-Type: application/grpc"
		invalid, large, forbidden = api.ReasonInvalid, api.ReasonTooLarge, api.ReasonForbidden
	)
	put, huge := encode(t, &api.PutRequest{Key: "k", Parent: new(uint64)}), strings.Repeat("v", wire.MaxRequestBytes+100)
	padded := good + strings.Repeat(" ", wire.MaxRequestBytes)
	before := cluster.Status().Header.Revision

	for name, test := range map[string]struct {
		operation, header, body, reason string
		chunked                         bool
	}{
		"malformed JSON":          {body: `{"key": "k", "parent": 0`, reason: invalid},
		"a wrong type":            {body: `{"key": 7, "parent": 0}`, reason: invalid},
		"text that is not UTF-8":  {body: "{\"key\": \"\xff\", \"parent\": 0}", reason: invalid},
		"a repeated field":        {body: `{"key": "k", "parent": 1, "parent": 0}`, reason: invalid},
		"an unknown field":        {body: `{"key": "k", "parent": 0, "vaule": "v"}`, reason: invalid},
		"a misspelt guard":        {body: `{"key": "k", "parent": 0, "meta": {"lease": 1}}`, reason: invalid},
		"deep JSON":               {body: `{"meta": {"fences": ` + strings.Repeat("[", 1<<20), reason: invalid},
		"malformed binary":        {header: asProto, body: put[:2], reason: invalid},
		"an unknown binary field": {header: asProto, body: put + field99, reason: invalid},
		"one inside meta":         {header: asGRPC, body: envelope(put + "\x0a\x03" + field99), reason: invalid},
		"one in a Watch":          {operation: "Watch", header: asGRPC, body: envelope(field99), reason: invalid},
		"deep binary":             {header: asProto, body: put + strings.Repeat(group, 1<<20), reason: invalid},

		"no gRPC message":        {header: asGRPC, reason: invalid},
		"half a gRPC message":    {header: asGRPC, body: envelope(put)[:7], reason: invalid},
		"two gRPC messages":      {header: asGRPC, body: envelope(put) + envelope(put), reason: invalid},
		"undeclared compression": {header: asGRPC, body: "\x01" + envelope(put)[1:], reason: invalid},
		"half a Pipeline frame":  {operation: "Pipeline", header: asGRPC, body: envelope(put)[:7], reason: invalid},
		"a malformed frame":      {operation: "Pipeline", header: asGRPC, body: envelope("\x0a\x05"), reason: invalid},
		"a stream in plain JSON": {operation: "Watch", body: "{}", reason: invalid},

		"a large value":           {body: `{"key": "k", "parent": 0, "value": "` + huge[:1<<20+1] + `"}`, reason: large},
		"oversized, declared":     {body: huge, reason: large},
		"oversized, chunked":      {body: huge, chunked: true, reason: large},
		"oversized gRPC":          {header: asGRPC, body: envelope(huge), chunked: true, reason: large},
		"an oversized frame":      {operation: "Pipeline", header: asGRPC, body: envelope(huge + huge), reason: large},
		"a body that is not gzip": {header: "Content-Encoding: gzip", body: good, reason: invalid},
		"gzip that is cut short":  {header: "Content-Encoding: gzip", body: gzipped(good)[:30], reason: invalid},
		"oversized once inflated": {header: "Content-Encoding: gzip", body: gzipped(padded), reason: large},
		"another compression":     {header: "Content-Encoding: br", body: good, reason: invalid},
		"another content type":    {header: "Content-Type: text/plain", body: good, reason: invalid},
		"half a content type":     {header: "Content-Type: application/grpc+", body: envelope(put), reason: invalid},
		"a bad timeout":           {header: "Connect-Timeout-Ms: soon", body: good, reason: invalid},
		"a later Connect version": {header: "Connect-Protocol-Version: 2", body: good, reason: invalid},

		"a foreign Host":   {header: "Host: ruche.example", body: good, reason: forbidden},
		"a foreign Origin": {header: "Origin: http://ruche.example", body: good, reason: forbidden},
		"another port's":   {header: "Origin: http://127.0.0.1:1", body: good, reason: forbidden},
		"a null Origin":    {header: "Origin: null", body: good, reason: forbidden},
	} {
		t.Run(name, func(t *testing.T) {
			if test.operation == "" {
				test.operation = "Put"
			}
			req, via := c.request(t, test.operation, test.body), c.http1
			if name, value, _ := strings.Cut(test.header, ": "); name == "Host" {
				req.Host = value
			} else if name != "" {
				req.Header.Set(name, value)
			}
			if test.header == asGRPC {
				via = c.http2
			}
			if test.chunked {
				req.ContentLength, req.Body = -1, io.NopCloser(strings.NewReader(test.body))
			} else if len(test.body) > wire.MaxRequestBytes && via == c.http1 {
				// As curl does, so that the refusal does not race the upload.
				req.Header.Set("Expect", "100-continue")
			}
			send(t, via, req).wantRefusal(t, test.reason)
		})
	}

	req := c.request(t, "Put", good)
	req.Method = http.MethodPut
	send(t, c.http1, req).wantRefusal(t, invalid)
	req = c.request(t, "Pipeline", "")
	req.Header.Set("Content-Type", "application/grpc")
	send(t, c.http1, req).wantRefusal(t, invalid)

	if after := cluster.Status().Header.Revision; after != before {
		t.Errorf("the revision went from %d to %d", before, after)
	}
	req = c.request(t, "Put", good)
	req.Header.Set("Origin", c.url)
	send(t, c.http1, req).want(t, "entry.key", "k")
}
