package tracing

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/internal/sleep"
	"github.com/ruchehq/ruche/internal/textfile"
)

const (
	defaultCollector = "http://localhost:4318"
	defaultTimeoutMs = "10000"
	firstRetryDelay  = 250 * time.Millisecond
	// maxReplyBytes is how much of a reply is read, so that its connection can be used again.
	maxReplyBytes = 64 << 10
)

// collector posts the SDK's batches over OTLP/HTTP. It stands in for package otlptracehttp, which links all of gRPC and would
// add 14 MB to a program.
type collector struct {
	url     *url.URL
	headers http.Header
	gzipped bool
	timeout time.Duration
	http    *http.Client
	warn    func(error)
	failing atomic.Bool
}

func newCollector(warn func(error)) (*collector, error) {
	address, badURL := collectorURL()
	headers, badHeaders := collectorHeaders()
	timeout, badTimeout := collectorTimeout()
	security, badTLS := collectorTLS()
	_, compression := otlpSetting("COMPRESSION")
	return &collector{
		url: address, headers: headers, gzipped: strings.EqualFold(compression, "gzip"), timeout: timeout, warn: warn,
		http: &http.Client{
			Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: security, ForceAttemptHTTP2: true},
			// The headers may hold a key, which must not go to another server.
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
	}, cmp.Or(badURL, badHeaders, badTimeout, badTLS)
}

func collectorURL() (*url.URL, error) {
	name, endpoint := otlpSetting("ENDPOINT")
	address, err := url.Parse(cmp.Or(endpoint, defaultCollector))
	if err != nil || address.Host == "" || address.Scheme != "http" && address.Scheme != "https" {
		return nil, fmt.Errorf("%s must be a URL such as %s", name, defaultCollector)
	}
	if name == "OTEL_EXPORTER_OTLP_ENDPOINT" {
		address = address.JoinPath("v1/traces")
	}
	return address, nil
}

func collectorHeaders() (http.Header, error) {
	name, list := otlpSetting("HEADERS")
	headers := http.Header{}
	for pair := range strings.SplitSeq(list, ",") {
		if strings.TrimSpace(pair) == "" {
			continue
		}
		key, encoded, found := strings.Cut(pair, "=")
		value, err := url.PathUnescape(strings.TrimSpace(encoded))
		if !found || err != nil {
			// The text may be a secret, so it is not quoted.
			return nil, fmt.Errorf("%s must be a list such as name=value,name=value, with %% written as %%25", name)
		}
		headers.Set(strings.TrimSpace(key), value)
	}
	headers.Set("Content-Type", "application/x-protobuf")
	return headers, nil
}

func collectorTimeout() (time.Duration, error) {
	name, text := otlpSetting("TIMEOUT")
	ms, err := strconv.ParseUint(cmp.Or(text, defaultTimeoutMs), 10, 32)
	if err != nil {
		return 0, fmt.Errorf("%s must be a number of milliseconds", name)
	}
	// 0 means no limit but the SDK's.
	return time.Duration(cmp.Or(ms, math.MaxUint32)) * time.Millisecond, nil
}

func collectorTLS() (*tls.Config, error) {
	config := &tls.Config{}
	if name, path := otlpSetting("CERTIFICATE"); path != "" {
		trusted, err := textfile.ReadPEM(path)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(trusted) {
			return nil, fmt.Errorf("%s: %s holds no PEM certificate", name, path)
		}
	}
	if name, path := otlpSetting("CLIENT_CERTIFICATE"); path != "" {
		keyName, keyPath := otlpSetting("CLIENT_KEY")
		certificate, badCertificate := textfile.ReadPEM(path)
		key, badKey := textfile.ReadPEM(keyPath)
		pair, badPair := tls.X509KeyPair(certificate, key)
		if err := cmp.Or(badCertificate, badKey, badPair); err != nil {
			return nil, fmt.Errorf("%s and %s: %w", name, keyName, err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}

func (*collector) Start(context.Context) error { return nil }

func (*collector) Stop(context.Context) error { return nil }

// UploadTraces returns no error, since the SDK would log one for every batch.
func (c *collector) UploadTraces(ctx context.Context, spans []*tracepb.ResourceSpans) error {
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	err := c.upload(ctx, spans)
	wasFailing := c.failing.Swap(err != nil)
	if err != nil && !wasFailing {
		c.warn(fmt.Errorf("spans could not be exported: %w", err))
	}
	return nil
}

// upload retries while the collector says that it is busy.
func (c *collector) upload(ctx context.Context, spans []*tracepb.ResourceSpans) error {
	// TracesData has the same encoding as an export request.
	body, err := proto.Marshal(&tracepb.TracesData{ResourceSpans: spans})
	if err != nil {
		return err
	}
	if c.gzipped {
		var packed bytes.Buffer
		packer := gzip.NewWriter(&packed)
		_, err = packer.Write(body)
		if err := errors.Join(err, packer.Close()); err != nil {
			return err
		}
		body = packed.Bytes()
	}
	for delay := firstRetryDelay; ; delay *= 2 {
		status, retryAfter, err := c.post(ctx, body)
		if err != nil || status/100 == 2 {
			return err
		}
		if !isBusy(status) || !sleep.For(ctx, max(delay, retryAfter)) {
			return fmt.Errorf("%s answered with status %d", c.url.Redacted(), status)
		}
	}
}

func isBusy(status int) bool {
	return status == http.StatusTooManyRequests || http.StatusBadGateway <= status && status <= http.StatusGatewayTimeout
}

func (c *collector) post(ctx context.Context, body []byte) (status int, retryAfter time.Duration, err error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, c.url.String(), bytes.NewReader(body))
	if err != nil {
		return 0, 0, err
	}
	req.Header = c.headers.Clone()
	if c.gzipped {
		req.Header.Set("Content-Encoding", "gzip")
	}
	reply, err := c.http.Do(req)
	if err != nil {
		return 0, 0, err
	}
	defer reply.Body.Close()
	_, _ = io.CopyN(io.Discard, reply.Body, maxReplyBytes)
	seconds, _ := strconv.Atoi(reply.Header.Get("Retry-After"))
	return reply.StatusCode, time.Duration(seconds) * time.Second, nil
}
