package client_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
)

// proxy is a reverse proxy in front of the shared node. It speaks HTTP/1 to the node, and adds no header of its own.
// Package e2e has the tests with nginx.
type proxy struct {
	url     string
	forward *httputil.ReverseProxy

	mu sync.Mutex
	// scripts holds, by operation, the handlers of the next requests. The last repeats.
	scripts map[string][]http.HandlerFunc
}

func startProxy(t *testing.T) *proxy {
	node, err := url.Parse(shared.Nodes[0].URL)
	check(t, err)
	p := &proxy{forward: httputil.NewSingleHostReverseProxy(node), scripts: map[string][]http.HandlerFunc{}}
	p.forward.ErrorLog = log.New(io.Discard, "", 0)
	server := httptest.NewUnstartedServer(p)
	server.Config.Protocols = &http.Protocols{}
	server.Config.Protocols.SetHTTP1(true)
	server.Config.Protocols.SetUnencryptedHTTP2(true)
	server.Start()
	t.Cleanup(server.Close)
	p.url = server.URL
	p.on("Pipeline", func(http.ResponseWriter, *http.Request) { t.Error("the client tried a stream that could not work") })
	return p
}

func (p *proxy) on(operation string, script ...http.HandlerFunc) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.scripts[operation] = script
}

func (p *proxy) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	handle, operation := http.HandlerFunc(p.pass), path.Base(req.URL.Path)
	p.mu.Lock()
	if script := p.scripts[operation]; len(script) > 0 {
		handle, p.scripts[operation] = script[0], script[min(1, len(script)-1):]
	}
	p.mu.Unlock()
	handle(w, req)
}

func (p *proxy) pass(w http.ResponseWriter, req *http.Request) {
	p.forward.ServeHTTP(w, req)
}

// after passes a request on, and gives it to another handler in place of the node's answer.
func (p *proxy) after(handle http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, req *http.Request) {
		p.pass(httptest.NewRecorder(), req)
		handle(w, req)
	}
}

// pageText is how an error shows errorPage.
const pageText = `"Out of\x1b[2J order"`

func errorPage(status int) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/html")
		w.WriteHeader(status)
		fmt.Fprint(w, "<html><head><title>Oops</title></head>\r\n<h1>Out of\x1b[2J order</h1></html>")
	}
}

// hang signals a request's arrival, and never answers it.
func hang(arrived chan struct{}) http.HandlerFunc {
	return func(_ http.ResponseWriter, req *http.Request) {
		_, _ = io.Copy(io.Discard, req.Body)
		signal(arrived)
		<-req.Context().Done()
	}
}

func (p *proxy) connect(t *testing.T, token string, timeout time.Duration) *client.Client {
	t.Helper()
	c, err := client.Connect(t.Context(), client.Config{Endpoints: []string{p.url}, Token: token, Timeout: timeout, FixedEndpoints: true})
	check(t, err)
	t.Cleanup(c.Close)
	return c
}

func wantText(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(fmt.Sprint(err), part) {
			t.Errorf("%q is not in: %v", part, err)
		}
	}
}

func TestAWriteThatGot502IsResentAndAppliesOnce(t *testing.T) {
	t.Parallel()
	p := startProxy(t)
	name, token := newAgent(shared)
	p.on("Put", p.after(errorPage(502)), p.after(errorPage(504)), p.pass)
	reply, err := p.connect(t, token, waitTimeout).Put(t.Context(), create(name))
	check(t, err)
	if !reply.Header.Replayed {
		t.Errorf("got %v", reply)
	}
}

func TestOnlyA413SaysThatAWriteDidNotApply(t *testing.T) {
	t.Parallel()
	p := startProxy(t)
	for _, test := range []struct {
		script       []http.HandlerFunc
		timeout      time.Duration
		reason, text string
		applied      api.Applied
	}{
		{[]http.HandlerFunc{p.after(errorPage(504))}, 1, api.ReasonOutcomeUnknown, "504 Gateway Timeout: " + pageText, api.Applied_APPLIED_UNKNOWN},
		{[]http.HandlerFunc{p.after(errorPage(200))}, 1, api.ReasonOutcomeUnknown, "200 OK: " + pageText, api.Applied_APPLIED_UNKNOWN},
		{[]http.HandlerFunc{errorPage(413)}, waitTimeout, api.ReasonTooLarge, "413 Request Entity Too Large: " + pageText, notApplied},
		{[]http.HandlerFunc{p.after(errorPage(502)), errorPage(413)}, waitTimeout, api.ReasonOutcomeUnknown, "413", api.Applied_APPLIED_UNKNOWN},
	} {
		name, token := newAgent(shared)
		p.on("Put", test.script...)
		_, err := p.connect(t, token, test.timeout).Put(t.Context(), create(name))
		wantRefusal(t, err, test.reason, test.applied)
		wantText(t, err, "a proxy or another server answered "+test.text)
		if _, err := shared.Connect(token).Get(t.Context(), &api.GetRequest{Key: name}); (err != nil) != (test.applied == notApplied) {
			t.Errorf("after %s, reading the key gave %v", test.text, err)
		}
	}
}

func TestAReadKeepsTheProxysWordsButNoToken(t *testing.T) {
	t.Parallel()
	p := startProxy(t)
	token, _ := client.NewToken()
	p.on("Get", func(w http.ResponseWriter, req *http.Request) {
		http.Error(w, "no route for <"+req.Header.Get("Authorization")+">"+strings.Repeat("é", 1000), http.StatusBadGateway)
	})
	_, err := p.connect(t, token, 1).Get(t.Context(), &api.GetRequest{Key: "k"})
	wantRefusal(t, err, api.ReasonNoCoordinator, notApplied)
	wantText(t, err, `502 Bad Gateway: "no route for <Bearer ruche_…>éé`, `é…"); try again`)
	_, err = p.connect(t, "9f2c4e71b0a85d36e4c19a7f53d80b62", 1).Get(t.Context(), &api.GetRequest{Key: "k"})
	wantText(t, err, `"no route for <Bearer …>éé`)
}

func TestConnectWaitsOutA502AndFollowsNoRedirect(t *testing.T) {
	t.Parallel()
	p := startProxy(t)
	p.on("Describe", errorPage(502), http.RedirectHandler("/login", http.StatusTemporaryRedirect).ServeHTTP, p.pass)
	p.on("login", func(http.ResponseWriter, *http.Request) { t.Error("the client followed a redirect") })
	_, err := client.Connect(t.Context(), client.Config{Endpoints: []string{p.url}, Timeout: waitTimeout})
	wantRefusal(t, err, api.ReasonNoCoordinator, notApplied)
	wantText(t, err, `307 Temporary Redirect: "Location: /login"`)
}

func TestClientFallsBackWhenAProxyGivesNoSignButRefusesTheStream(t *testing.T) {
	t.Parallel()
	p := startProxy(t)
	h2c := &http.Transport{Protocols: &http.Protocols{}}
	h2c.Protocols.SetUnencryptedHTTP2(true)
	t.Cleanup(h2c.CloseIdleConnections)
	p.forward.Transport = h2c
	refused := make(chan struct{}, 1)
	p.on("Pipeline", func(w http.ResponseWriter, req *http.Request) {
		signal(refused)
		errorPage(http.StatusLengthRequired)(w, req)
	})
	name, token := newAgent(shared)
	_, err := p.connect(t, token, waitTimeout).Put(t.Context(), create(name))
	check(t, err)
	await(t, refused)
}

func TestACancelledWaitBehindAProxyHasAKnownOutcome(t *testing.T) {
	t.Parallel()
	p := startProxy(t)
	_, token := newAgent(shared)
	c, arrived := p.connect(t, token, waitTimeout), make(chan struct{}, 1)
	// cancelledTake starts over if the machine is so slow that the client stops waiting for the outcome.
	cancelledTake := func(first http.HandlerFunc, prepare func(queue string)) (taken *api.TakeResponse, err error) {
		for range 5 {
			queue := fmt.Sprint("queue", agents.Add(1))
			prepare(queue)
			p.on("Take", first, p.pass)
			ctx, cancel := context.WithCancel(t.Context())
			go func() {
				<-arrived
				cancel()
			}()
			taken, err = c.Take(ctx, &api.TakeRequest{Queue: queue, Wait: durationpb.New(time.Minute), Ttl: durationpb.New(time.Minute)})
			if api.ReasonOf(err) != api.ReasonOutcomeUnknown {
				break
			}
		}
		return taken, err
	}

	_, err := cancelledTake(hang(arrived), func(string) {})
	if !errors.Is(err, context.Canceled) || api.ReasonOf(err) != "" {
		t.Errorf("a take that found nothing gave %v", err)
	}
	taken, err := cancelledTake(p.after(hang(arrived)), func(queue string) { sendWork(t, c, "queue:"+queue) })
	check(t, err)
	if len(taken.Deliveries) != 1 || !taken.Header.Replayed {
		t.Errorf("a take whose answer was dropped gave %v", taken)
	}
}

func TestAFailedCallBehindAProxyLeavesTheOthersInFlight(t *testing.T) {
	t.Parallel()
	p := startProxy(t)
	name, token := newAgent(shared)
	c, arrived, release := p.connect(t, token, waitTimeout), make(chan struct{}, 1), make(chan struct{})
	p.on("Put", func(w http.ResponseWriter, req *http.Request) {
		signal(arrived)
		<-release
		p.pass(w, req)
	}, errorPage(413))
	put := inBackground(func() error {
		_, err := c.Put(t.Context(), create(name))
		return err
	})
	await(t, arrived)
	p.on("GetCaller", errorPage(504), p.pass)
	_, err := c.GetCaller(t.Context(), &api.GetCallerRequest{})
	close(release)
	check(t, errors.Join(err, await(t, put)))
}

func TestClientLeavesAProxyWhoseNodeIsFrozen(t *testing.T) {
	t.Parallel()
	frozen, other := startProxy(t), startProxy(t)
	name, token := newAgent(shared)
	other.on("Describe", errorPage(502))
	c := shared.ConnectWith(client.Config{Endpoints: []string{frozen.url, other.url}, Token: token, Timeout: time.Hour, FixedEndpoints: true})
	other.on("Describe")
	frozen.on("Describe", hang(nil))
	frozen.on("Put", hang(nil))
	check(t, await(t, inBackground(func() error {
		_, err := c.Put(t.Context(), create(name))
		return err
	})))
	c.Close()
}

func TestAResultOverAProxysLimitLeavesItsTaskDead(t *testing.T) {
	t.Parallel()
	p, f := startProxy(t), newFixture(t, shared)
	_, token := newAgent(shared)
	f.worker = p.connect(t, token, waitTimeout)
	limited := func(w http.ResponseWriter, req *http.Request) {
		if req.ContentLength > 50_000 {
			errorPage(413)(w, req)
		} else {
			p.pass(w, req)
		}
	}
	p.on("Finish", limited)
	p.on("Commit", limited)
	f.work(client.Worker{}, func(context.Context, *client.Task) (string, error) { return strings.Repeat("x", 100_000), nil })
	f.want(f.send(&api.SendRequest{}), dead, 1, "answered 413")
}

func TestEveryRenewalGoesToAnAddressThatHasAnswered(t *testing.T) {
	t.Parallel()
	tunnel, second, third := startFake(t, leased(time.Second, false)), startFake(t), startFake(t)
	for _, unreachable := range []*fake{second, third} {
		unreachable.change(func() { unreachable.refusal = notUp })
	}
	// The tunnel has the same port as its node, so nothing shows that the others are out of reach.
	tunnel.change(func() {
		tunnel.description.Endpoints = []*api.Endpoint{{Node: "n1", Url: tunnel.url}, {Node: "n2", Url: second.url}, {Node: "n3", Url: third.url}}
	})
	lease, err := tunnel.connect(t, client.Config{}).Lease(t.Context(), nil)
	check(t, err)
	for unanswered, want := range [][]string{{tunnel.url}, {tunnel.url, second.url}, {tunnel.url, third.url}, {tunnel.url, second.url}} {
		if got := lease.RenewalTargets(unanswered); !slices.Equal(got, want) {
			t.Errorf("after %d unanswered renewals, the next goes to %v, want %v", unanswered, got, want)
		}
	}
}
