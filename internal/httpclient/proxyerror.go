package httpclient

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"

	"github.com/ruchehq/ruche/internal/wire"
)

const (
	maxPageBytes = 32 << 10
	maxTextBytes = 200
)

// markup matches the parts of an HTML page that are not its text.
var markup = regexp.MustCompile(`(?is)<head\b.*?</head>|<!--.*?-->|<[^>]*>`)

// ProxyError is an HTTP answer that did not come from a node.
type ProxyError struct {
	Status int
	// from says who answered, and text is the start of what it said.
	from, text string
}

func (e *ProxyError) Error() string {
	message := strings.TrimSpace(fmt.Sprintf("%s answered %d %s", e.from, e.Status, http.StatusText(e.Status)))
	if e.text != "" {
		message += ": " + strconv.Quote(e.text)
	}
	return message
}

// IsPermanent reports whether err holds an answer that waiting will not change, such as a redirect, a 403 or a 404.
func IsPermanent(err error) bool {
	answer, ok := errors.AsType[*ProxyError](err)
	return ok && answer.Status < http.StatusInternalServerError &&
		answer.Status != http.StatusRequestTimeout && answer.Status != http.StatusTooManyRequests
}

// nodeAnswers passes on only the answers that a node gave.
type nodeAnswers struct {
	*http.Transport
}

func (n nodeAnswers) RoundTrip(req *http.Request) (*http.Response, error) {
	res, err := n.Transport.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	// A node answers in the encoding that it was asked in, and gives a reason with every refusal.
	kind := res.Header.Get("Content-Type")
	if res.StatusCode == http.StatusOK && strings.HasPrefix(kind, req.Header.Get("Content-Type")) || res.Header.Get("Ruche-Reason") != "" {
		return res, nil
	}
	defer res.Body.Close()
	// The status is still worth reporting if the page breaks off.
	page, _ := io.ReadAll(io.LimitReader(res.Body, maxPageBytes))
	text := string(page)
	if strings.HasPrefix(kind, "text/html") {
		text = markup.ReplaceAllString(text, " ")
	}
	if location := res.Header.Get("Location"); location != "" {
		text = "Location: " + location
	}
	return nil, &ProxyError{Status: res.StatusCode, from: "a proxy or another server", text: excerpt(text, req)}
}

// excerpt returns the start of a page on one line. The page may repeat the request's headers, and so the token.
func excerpt(page string, req *http.Request) string {
	text := wire.HideTokens(strings.Join(strings.Fields(page), " "))
	// An operator's token from a file need not look like one of Ruche's.
	if token := strings.TrimPrefix(req.Header.Get("Authorization"), "Bearer "); token != "" {
		text = strings.ReplaceAll(text, token, "…")
	}
	if len(text) > maxTextBytes {
		return strings.ToValidUTF8(text[:maxTextBytes], "") + "…"
	}
	return text
}

// checkTunnel reports a forward proxy's refusal of CONNECT. It leaves out the proxy's password.
func checkTunnel(_ context.Context, proxy *url.URL, _ *http.Request, res *http.Response) error {
	if res.StatusCode == http.StatusOK {
		return nil
	}
	return &ProxyError{Status: res.StatusCode, from: fmt.Sprintf("the proxy %s, from HTTPS_PROXY,", proxy.Host)}
}
