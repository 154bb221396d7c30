package transport

import (
	"bytes"
	"encoding/binary"
	"io"
	"mime"
	"net/http"
	"regexp"
	"slices"
	"time"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/wire"
)

// envelopeBytes is what gRPC puts before a message: a byte of flags, then the length.
const envelopeBytes = 5

var (
	grpcTypes    = regexp.MustCompile(`^application/grpc(-web)?(\+proto|\+json)?$`)
	connectTypes = regexp.MustCompile(`^application/connect\+(proto|json)$`)
	encodings    = regexp.MustCompile(`(?i)^(identity|gzip)$`)
)

const encodingAdvice = "send the request uncompressed, or with gzip"

// headerPatterns lists the headers that Connect reads, and what it accepts in each.
var headerPatterns = []struct {
	name    string
	pattern *regexp.Regexp
	advice  string
}{
	{"Content-Encoding", encodings, encodingAdvice},
	{"Connect-Content-Encoding", encodings, encodingAdvice},
	{"Grpc-Encoding", encodings, encodingAdvice},
	{"Connect-Protocol-Version", regexp.MustCompile(`^1$`), "send 1, or leave it out"},
	{"Connect-Timeout-Ms", regexp.MustCompile(`^\d{1,10}$`), "send up to ten digits"},
	{"Grpc-Timeout", regexp.MustCompile(`^\d{1,8}[HMSmun]$`), "send up to eight digits and a unit, such as 30S"},
}

// checkHTTP checks the method and the headers. It refuses, with a reason, what Connect would refuse without one.
func checkHTTP(req *http.Request) *api.Error {
	if req.Method != http.MethodPost {
		return refuse.Invalid("operations take POST, not %s", refuse.Quote(req.Method))
	}
	for _, header := range headerPatterns {
		if value := req.Header.Get(header.name); value != "" && !header.pattern.MatchString(value) {
			return refuse.Invalid("the header %s is %s; %s", header.name, refuse.Quote(value), header.advice)
		}
	}
	streams := slices.Contains([]string{wire.WatchPath, wire.PipelinePath, wire.BackupPath}, req.URL.Path)
	kind, _, _ := mime.ParseMediaType(req.Header.Get("Content-Type"))
	switch {
	case req.URL.Path == wire.PipelinePath && req.ProtoMajor < 2:
		return refuse.Invalid("Pipeline streams both ways, so it needs HTTP/2; over HTTP/1, make each call by itself")
	case grpcTypes.MatchString(kind), streams && connectTypes.MatchString(kind):
	case req.URL.Path == wire.BackupPath:
		return refuse.Invalid("Backup streams, so it needs gRPC or Connect; or run: ruche admin backup")
	case streams:
		return refuse.Invalid("this operation streams, so it needs gRPC or Connect; with plain JSON, call ListEvents with a wait")
	case kind == "application/proto":
	case kind == "application/json", kind == "", kind == "application/x-www-form-urlencoded":
		// The last is what curl -d sends unless told otherwise.
		kind = "application/json"
	default:
		return refuse.Invalid("the content type is %s; send application/json, application/proto or gRPC", refuse.Quote(kind))
	}
	req.Header.Set("Content-Type", kind)
	return nil
}

// withWholeBody passes on only a request whose body is one whole message within the limit.
func (r *router) withWholeBody(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		var reserved reservation
		defer reserved.release()
		gzipped := takeEncoding(req.Header)
		body, refusal := r.readMessage(req, gzipped, &reserved)
		if refusal == nil {
			// The answer may be a wait or a stream, which the deadline for the body must not end.
			_ = http.NewResponseController(w).SetReadDeadline(time.Time{})
		}
		if refusal == nil && gzipped {
			swarm := r.node.SwarmOf(credentialOf(req.Header), "")
			body, refusal = r.inflateBody(req.Context(), swarm, body, isEnveloped(req), &reserved)
		}
		if refusal != nil {
			r.refuseHTTP(w, req, refusal)
			return
		}
		req.Body = io.NopCloser(bytes.NewReader(body))
		next.ServeHTTP(w, req)
	})
}

// readMessage refuses an oversized request at once if it declares its length, and otherwise as soon as it passes the limit.
// A large one is refused if its swarm's budget is used up, because waiting would block the other requests on its connection.
func (r *router) readMessage(req *http.Request, gzipped bool, reserved *reservation) ([]byte, *api.Error) {
	limit, highestFlag := int64(wire.MaxRequestBytes+envelopeBytes), byte(0)
	if gzipped {
		limit, highestFlag = limit+gzipOverheadBytes, compressedFlag
	}
	if req.ContentLength > limit {
		return nil, wire.RequestTooLarge()
	}
	enveloped := isEnveloped(req)
	source := io.LimitReader(req.Body, limit+1)
	body, err := io.ReadAll(io.LimitReader(source, largeRequestBytes))
	if len(body) == largeRequestBytes && err == nil {
		size := limit
		if req.ContentLength > 0 {
			size = req.ContentLength
		} else if enveloped {
			size = min(envelopeBytes+int64(binary.BigEndian.Uint32(body[1:])), limit)
		}
		swarm := r.node.SwarmOf(credentialOf(req.Header), "")
		if !r.bodies.TryAdd(swarm, int(size)) {
			// A caller that is still sending might not see the refusal.
			_, _ = io.Copy(io.Discard, source)
			return nil, tooManyLargeRequests()
		}
		*reserved = reservation{r.bodies, swarm, int(size)}
		body, err = readRest(body, source, size)
	}
	switch {
	case int64(len(body)) > limit:
		return nil, wire.RequestTooLarge()
	case err != nil:
		return nil, refuse.Invalid("the body broke off (%v); send it again", err)
	case !enveloped:
	case len(body) < envelopeBytes, body[0] > highestFlag, binary.BigEndian.Uint32(body[1:]) != uint32(len(body)-envelopeBytes):
		return nil, refuse.Invalid("the body is not one whole %s message; send a zero byte, its length in four bytes, then the message",
			req.Header.Get("Content-Type"))
	}
	return body, nil
}

func isEnveloped(req *http.Request) bool {
	kind := req.Header.Get("Content-Type")
	return kind != "application/json" && kind != "application/proto"
}

// readRest keeps up to one byte more than a body should have, which is enough to show that it is too long.
func readRest(start []byte, source io.Reader, size int64) ([]byte, error) {
	rest, err := io.ReadAll(io.LimitReader(source, size+1-int64(len(start))))
	return append(start, rest...), err
}

func tooManyLargeRequests() *api.Error {
	return refuse.With(api.ReasonOverloaded, "this node is receiving too many large requests from the swarm; try again after a pause")
}
