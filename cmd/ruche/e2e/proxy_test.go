//go:build system && unix

package e2e

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
)

// route is one way to a cluster. Its shell is a user's who knows only that address, and acts as the operator.
type route struct {
	shell
	url, certificate string
}

func (c *cluster) through(t *testing.T, url, certificate string) route {
	user := newShell(t).with("RUCHE_ENDPOINTS="+url, "RUCHE_CA="+certificate, "RUCHE_TOKEN="+c.operatorToken,
		"PATH="+filepath.Dir(binary)+":"+os.Getenv("PATH"))
	return route{user, url, certificate}
}

// newAgent returns a name, for a queue and a key too, and a token.
func (r route) newAgent() (name, token string) {
	name = fmt.Sprint("agent", agents.Add(1))
	return name, r.field("token", "agent", "add", name)
}

func (r route) connect(token string) *client.Client {
	config := client.Config{Endpoints: []string{r.url}, Token: token, CA: must(os.ReadFile(r.certificate))(r.t), Timeout: patience}
	c := must(client.Connect(r.t.Context(), config))(r.t)
	r.t.Cleanup(c.Close)
	return c
}

// python starts the Python client on a program.
func (s shell) python(args ...string) *process {
	if _, err := exec.LookPath("python3"); err != nil {
		s.t.Skip("this needs python3")
	}
	source := must(filepath.Abs(filepath.Join(repositoryRoot, "api/python/src")))(s.t)
	return s.launch(s.with("PYTHONPATH="+source, "PYTHONDONTWRITEBYTECODE=1").program("python3", args...))
}

// restart serves a node's folder again, with more flags.
func (c *cluster) restart(n *node, flags ...string) {
	n.kill()
	n.process = c.start(append([]string{"serve", "--data-dir", n.dataDir}, flags...)...)
}

// decoys returns addresses that lead to another cluster, to a web server and to silence. None may be sent a token.
func decoys(t *testing.T) []string {
	watched := func(next http.Handler) string {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			if req.Header.Get("Authorization") != "" {
				t.Errorf("a token came to %s%s", req.Host, req.URL)
			}
			next.ServeHTTP(w, req)
		}))
		t.Cleanup(server.Close)
		return server.Listener.Addr().String()
	}
	foreign := must(url.Parse(newLoneNode(t).nodes[0].url()))(t)
	return []string{
		watched(httputil.NewSingleHostReverseProxy(foreign)), watched(http.NotFoundHandler()),
		serveConnections(t, func(conn net.Conn) { _, _ = io.Copy(io.Discard, conn) }),
	}
}

// No client can reach a node but through the route that it was given.
func TestEveryClientThroughNginxAndAForwardedPort(t *testing.T) {
	t.Parallel()
	proxy, c, advertised := newNginx(t), newCluster(t), decoys(t)
	pass := "proxy_pass " + c.nodes[0].url() + ";"
	proxy.config = fmt.Sprintf("upstream ruche { server %s; server %s; server %s; }\n", c.nodes[0].clientAddr, c.nodes[1].clientAddr, c.nodes[2].clientAddr)
	routes := map[string]string{
		"nginx":                               proxy.site("", pass),
		"nginx with TLS":                      proxy.site("ssl", pass),
		"nginx with HTTP2 before three nodes": proxy.site("ssl http2", "proxy_pass http://ruche; proxy_set_header Host $host;"),
	}
	public := strings.Join(slices.Sorted(maps.Values(routes)), ",")
	routes["a forwarded port"] = "http://" + forwardPort(t, c.nodes[1].clientAddr)
	unlisted, impatient := proxy.site("", pass), proxy.site("", pass+"proxy_read_timeout 500ms;")
	broken := proxy.site("", "proxy_pass http://"+serveConnections(t, func(net.Conn) {})+";")
	proxy.serve()
	for i, n := range c.nodes {
		c.restart(n, "--client-addr", advertised[i], "--client-listen", n.clientAddr, "--public-url", public)
	}
	for _, n := range c.nodes {
		eventually(t, n.name+" lists the new addresses", func() bool {
			found := &api.DescribeResponse{}
			err := n.post(t.Context(), "", &api.DescribeRequest{}, found)
			isOld := func(e *api.Endpoint) bool { return slices.Contains(urls(c.nodes), e.Url) }
			return err == nil && len(found.Endpoints) == len(c.nodes) && !slices.ContainsFunc(found.Endpoints, isOld)
		})
	}
	c.awaitHealthy()
	t.Cleanup(func() {
		// Behind a proxy that buffers requests, that try would cost every command a timeout.
		if strings.Contains(proxy.accessLog(), "/Pipeline") {
			t.Error("a client tried to stream through nginx")
		}
	})

	run := func(name, url string, test func(route)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(c.through(t, url, proxy.certificate))
		})
	}
	for name, url := range routes {
		run(name+"/Go", url, route.useGo)
		run(name+"/Python", url, route.usePython)
		run(name+"/command line", url, route.useCommandLine)
		run(name+"/MCP", url, route.useBridge)
	}
	run("console", "", func(r route) {
		all := append(slices.Sorted(maps.Values(routes)), unlisted)
		own := cluster{shell: r.with("RUCHE_ENDPOINTS=" + strings.Join(all, ","))}
		own.browse("proxy.test.js", 5*patience)
	})
	run("ruche check", routes["nginx"], func(r route) { r.run("check") })
	run("waits past the read timeout", impatient, func(r route) { r.outlastTimeouts(proxy) })
	run("a body over the limit", routes["nginx"], route.sendTooMuch)
	run("no node behind it", broken, func(r route) {
		const said = `a proxy or another server answered 502 Bad Gateway: .502 Bad Gateway nginx/`
		r.wantFailure(said, 7, []string{"keys", "--timeout", "1ms"}, "import ruche; ruche.Client(timeout=0.001)")
	})
	run("HTTPS_PROXY", routes["nginx with TLS"], route.useForwardProxy)
}

// attachmentBytes is several times nginx's limit on a request.
const attachmentBytes = 3 << 20

func randomBytes(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.Read(data)
	return data
}

func (r route) useGo() {
	t := r.t
	name, token := r.newAgent()
	c, content := r.connect(token), randomBytes(attachmentBytes)
	ctx, stop := context.WithTimeout(t.Context(), patience)
	defer stop()
	upload := must(c.Upload(ctx, "in", bytes.NewReader(content)))(t)
	// Together, these are over nginx's limit too.
	steps := make([]*api.SendRequest, 8)
	for i := range steps {
		steps[i] = &api.SendRequest{To: []string{"queue:" + name + "-unserved"}, Step: fmt.Sprint(i), Body: strings.Repeat("x", 1<<17-40)}
	}
	must(c.Submit(ctx, name, steps, nil))(t)
	must(c.Send(ctx, &api.SendRequest{To: []string{"queue:" + name}, Attachments: []*api.Attachment{upload.Attachment}}))(t)

	var downloaded []byte
	must(0, c.Work(ctx, client.Worker{Queue: name, Concurrency: 4}, func(ctx context.Context, task *client.Task) (_ string, err error) {
		defer stop()
		downloaded, err = io.ReadAll(task.Download(ctx, task.Attachments[0]))
		return "", err
	}))(t)
	if !bytes.Equal(downloaded, content) {
		t.Errorf("the worker read %d bytes, which differ from those sent", len(downloaded))
	}
}

func (r route) usePython() {
	name, token := r.newAgent()
	r.with("RUCHE_TOKEN="+token).python(must(filepath.Abs("testdata/proxied.py"))(r.t), name).exits(0, "")
}

func (r route) useCommandLine() {
	t := r.t
	name, token := r.newAgent()
	u := &user{shell: r.with("RUCHE_TOKEN=" + token), Client: r.connect(token), name: name}
	content := randomBytes(attachmentBytes)
	must(0, os.WriteFile(filepath.Join(u.home, "in"), content, 0o600))(t)
	watcher := u.start("watch", "--key-prefix", name+"/", "--after-revision", "0", "--count", "1")
	message := u.field("messageId", "send", "queue:"+name, "--job", name, "--attach", "in")
	task := must(u.ListDeliveries(t.Context(), &api.ListDeliveriesRequest{Job: name}))(t).Deliveries[0]
	follower := u.start("logs", "-f", fmt.Sprint(task.Id))
	worker := u.work(`echo "reaching $RUCHE_ENDPOINTS." >&2; ` + until("go") +
		`ruche put "$RUCHE_QUEUE/key" value --parent 0 >&2 && cat "$RUCHE_ATTACHMENTS_DIR/in"`)

	// The program is still running, so nothing has held its output back.
	eventually(t, "the output is followed", func() bool { return strings.Contains(follower.stdout(), ".\n") })
	if got := follower.stdout(); got != "reaching "+r.url+".\n" {
		t.Errorf("the follower printed %q", got)
	}
	u.letGo()
	u.run("job", "wait", name)
	follower.exits(0, "")
	watcher.exits(0, "")
	if !strings.Contains(watcher.stdout(), name+"/key") {
		t.Errorf("the watcher printed %q", watcher.stdout())
	}
	if got := u.run("download", message, "stdout", "--stdout"); got != string(content) {
		t.Errorf("the result has %d bytes, which differ from those sent", len(got))
	}
	worker.signal(syscall.SIGTERM)
	worker.exits(0, "")

	// The command checks the file as it arrives.
	r.run("admin", "backup", "backup")
	if size := must(os.Stat(filepath.Join(r.home, "backup")))(t).Size(); size < attachmentBytes {
		t.Errorf("the backup has %d bytes", size)
	}
}

func (r route) useBridge() {
	repo := r.newRepository(fmt.Sprint("shop", agents.Add(1)))
	repo.do(binary, "setup", "claude")
	lead, worker := repo.open("claude"), repo.addWorktree("second").open("claude")
	task := lead.call("assign", arguments{"subject": "Say hello"}, `Assigned task (\d+)`)
	worker.call("wait", nil, "Say hello")
	worker.call("take", nil, "is yours")
	worker.call("update_task", arguments{"id": task, "action": "complete", "text": "Hello"}, "is completed")
	lead.call("read", nil, "> Hello")
}

// outlastTimeouts keeps a lease and a waiting take in each client while nginx cuts the waits short, until each lease has been
// renewed. A machine that stalls may cost a lease with a short TTL, so these have long ones.
func (r route) outlastTimeouts(proxy *nginx) {
	t := r.t
	name, token := r.newAgent()
	_, pythonToken := r.newAgent()
	c := r.connect(token)
	lease := must(c.Lease(t.Context(), &api.OpenLeaseRequest{Ttl: durationpb.New(time.Minute)}))(t)
	opened := lease.Deadline()
	taken := make(chan string, 1)
	go func() {
		reply, err := lease.Take(t.Context(), &api.TakeRequest{Queue: name, Wait: durationpb.New(time.Minute)})
		taken <- fmt.Sprint(len(reply.GetDeliveries()), err)
	}()
	python := r.with("RUCHE_TOKEN="+pythonToken).python("-c",
		"import ruche, sys; client = ruche.Client(); print(len(client.take(sys.argv[1], wait=60, lease=client.lease(ttl=60))))", name)
	// Python sends no User-Agent.
	for _, logged := range []string{`/Take \S+ 504 .*"connect-go`, `/Take \S+ 504 .*"-"\n`, `/RenewLease \S+ 200 .*"-"\n`} {
		eventually(t, "nginx logs "+logged, func() bool { return regexp.MustCompile(logged).MatchString(proxy.accessLog()) })
	}
	eventually(t, "the lease is renewed", func() bool { return lease.Deadline().After(opened) })
	for range 2 {
		must(c.Send(t.Context(), &api.SendRequest{To: []string{"queue:" + name}}))(t)
	}
	python.exits(0, "")
	if got := <-taken; got != "1 <nil>" || python.stdout() != "1\n" {
		t.Errorf("Go took %s, and Python %s", got, python.stdout())
	}
}

// wantFailure runs a command and a Python program, and demands that each fails and says what the pattern matches.
func (s shell) wantFailure(pattern string, code int, command []string, program string) {
	s.t.Helper()
	for p, code := range map[*process]int{s.start(command...): code, s.python("-c", program): 1} {
		if p.wait() != code || !regexp.MustCompile(pattern).MatchString(p.stderr()) {
			s.t.Errorf("%v exited with %d, want %d and %s:\n%s", p.cmd.Args, p.wait(), code, pattern, p.stderr())
		}
	}
}

// sendTooMuch writes the largest value that the cluster allows.
func (r route) sendTooMuch() {
	must(0, os.WriteFile(filepath.Join(r.home, "value"), bytes.Repeat([]byte("x"), 1<<20), 0o600))(r.t)
	r.wantFailure(`TOO_LARGE: .* answered 413 .*nginx/.*client_max_body_size`, 2, []string{"put", "large", "--file", "value", "--parent", "0"},
		"import ruche; ruche.Client().put('large', 'x' * 2**20, parent=0)")
	r.start("get", "large").exits(3, "NOT_FOUND")
}

func (r route) useForwardProxy() {
	t := r.t
	// Clients never ask a proxy for loopback. This address leads there too, and needs no name to be looked up.
	site := strings.TrimPrefix(r.url, "https://")
	disguised := strings.Replace(site, "127.0.0.1", "0.0.0.0", 1)
	var tunnels atomic.Int32
	forward := serveConnections(t, func(conn net.Conn) {
		req, err := http.ReadRequest(bufio.NewReader(conn))
		switch {
		case err != nil:
		case req.Method != http.MethodConnect || req.Host != disguised || req.Header.Get("Authorization") != "":
			t.Errorf("the proxy was asked for %s %s", req.Method, req.Host)
		case req.Header.Get("Proxy-Authorization") != "Basic "+base64.StdEncoding.EncodeToString([]byte("me:p@ss")):
			fmt.Fprint(conn, "HTTP/1.1 407 Proxy Authentication Required\r\nContent-Length: 0\r\n\r\n")
		default:
			tunnels.Add(1)
			fmt.Fprint(conn, "HTTP/1.1 200 OK\r\n\r\n")
			splice(conn, site)
		}
	})
	user := r.with("RUCHE_ENDPOINTS=https://"+disguised, "NO_PROXY=", "no_proxy=", "HTTPS_PROXY=http://me:p%40ss@"+forward)
	const program = "import ruche; ruche.Client(timeout=3600).get('key')"
	refused := user.with("HTTPS_PROXY=http://me:wrong@" + forward)
	for name, start := range map[string]func(shell) *process{
		"ruche":  func(s shell) *process { return s.start("keys") },
		"Python": func(s shell) *process { return s.python("-c", program) },
	} {
		before := tunnels.Load()
		start(user).exits(0, "")
		if tunnels.Load() == before {
			t.Errorf("%s went round the proxy", name)
		}
		start(refused.with("NO_PROXY=example.com, 0.0.0.0/32")).exits(0, "")
	}
	refused.wantFailure(`: the proxy `+forward+`, from HTTPS_PROXY, answered 407 Proxy Authentication Required\)`, 7,
		[]string{"keys", "--timeout", "1h"}, program)
}

func TestANodeAwayFromLoopbackBehindAProxy(t *testing.T) {
	t.Parallel()
	proxy, c := newNginx(t), newLoneNode(t)
	n := c.nodes[0]
	passesTLS, endsTLS := proxy.site("ssl", "proxy_pass https://"+n.clientAddr+";"), proxy.site("ssl", "proxy_pass "+n.url()+";")
	proxy.serve()
	use := func(url string) {
		r := c.through(t, url, proxy.certificate)
		name, token := r.newAgent()
		r.run("put", name, "value", "--parent", "0")
		r.with("RUCHE_TOKEN="+token).python("-c", "import ruche, sys; assert ruche.Client().get(sys.argv[1])", name).exits(0, "")
	}

	c.restart(n, "--tls-cert", proxy.certificate, "--tls-key", proxy.key, "--client-listen", n.clientAddr,
		"--client-addr", serveConnections(t, func(net.Conn) {}))
	use(passesTLS)
	tunnel := forwardPort(t, n.clientAddr)
	use("https://" + tunnel)
	c.through(t, tunnel, "").wantFailure("Client sent an HTTP request to an HTTPS server", 7, []string{"keys"}, "import ruche; ruche.Client()")

	// Only IP addresses and localhost itself count as loopback.
	const advertised = "n1.localhost:7420"
	c.restart(n, "--client-addr", advertised, "--proxy-ends-tls", "--public-url", endsTLS)
	eventually(t, "the node tells clients of no address", func() bool {
		found := &api.DescribeResponse{}
		return n.post(t.Context(), "", &api.DescribeRequest{}, found) == nil && len(found.Endpoints) == 0
	})
	eventually(t, "its status shows the new one", func() bool { return c.status().Nodes[0].Url == "http://"+advertised })
	use(endsTLS)
}
