//go:build system && unix

package e2e

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
)

// supply writes a self-signed certificate for loopback, as an operator's own issuer would.
func supply(t *testing.T, certFile, keyFile string, ends time.Time) {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))(t)
	template := &x509.Certificate{NotAfter: ends, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	cert := must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))(t)
	if err := errors.Join(
		os.WriteFile(certFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}), 0o600),
		os.WriteFile(keyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(key))(t)}), 0o600),
	); err != nil {
		t.Fatal(err)
	}
}

// scrape returns "" unless the node proves the certificate in the file.
func scrape(t *testing.T, n *node, certFile, token string) string {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(must(os.ReadFile(certFile))(t))
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true}, Timeout: patience}
	req := must(http.NewRequestWithContext(t.Context(), http.MethodGet, "https://"+n.clientAddr+"/metrics", nil))(t)
	req.Header.Set("Authorization", "Bearer "+token)
	res, err := client.Do(req)
	if err != nil {
		return ""
	}
	defer res.Body.Close()
	return string(must(io.ReadAll(res.Body))(t))
}

var metricName = regexp.MustCompile(`ruche_[a-z_]+`)

func TestASuppliedCertificateIsRenewedAndTheManualHasEveryMetric(t *testing.T) {
	t.Parallel()
	c := &cluster{shell: newShell(t)}
	certFile, keyFile := filepath.Join(c.home, "cert.pem"), filepath.Join(c.home, "key.pem")
	supply(t, certFile, keyFile, time.Now().Add(time.Hour))
	n := c.newNode("n1")
	token := c.field("operatorToken", append([]string{"admin", "init"}, n.flags()...)...)
	c.shell = c.with("RUCHE_TOKEN="+token,
		"RUCHE_TLS_CERT="+certFile, "RUCHE_TLS_KEY="+keyFile, "RUCHE_ENDPOINTS=https://"+n.clientAddr, "RUCHE_CA="+certFile)
	c.serve(n)
	eventually(t, "the node serves the certificate", func() bool { return scrape(t, n, certFile, token) != "" })

	ends := time.Now().Add(48 * time.Hour)
	supply(t, certFile, keyFile, ends)
	eventually(t, "the node serves the new one", func() bool { return scrape(t, n, certFile, token) != "" })
	c.run("admin", "status", "--wait")
	// Some metrics need a queue, a throttle, a schedule and some usage.
	config := client.Config{Endpoints: []string{"https://" + n.clientAddr}, Token: token, CA: must(os.ReadFile(certFile))(t), Timeout: patience}
	operator := must(client.Connect(t.Context(), config))(t)
	defer operator.Close()
	must(operator.SetThrottle(t.Context(), &api.SetThrottleRequest{Name: "model"}))(t)
	must(operator.SetQueue(t.Context(), &api.SetQueueRequest{Queue: "q", Throttles: []string{"model"}}))(t)
	c.run("schedule", "set", "digest", "queue:q", "--cron", "@yearly", "--body", "x")
	c.run("send", "queue:q", "--body", "x")
	config.Token = c.field("token", "agent", "add", "worker")
	worker := must(client.Connect(t.Context(), config))(t)
	defer worker.Close()
	d := must(worker.Take(t.Context(), &api.TakeRequest{Queue: "q"}))(t).Deliveries[0]
	must(worker.Progress(t.Context(), &api.ProgressRequest{DeliveryId: d.Id, Fence: d.Fence, Usage: map[string]uint64{"tokens": 1}}))(t)
	metrics := scrape(t, n, certFile, token)
	if !strings.Contains(metrics, fmt.Sprint("ruche_certificate_expiry_timestamp_seconds ", float64(ends.Unix()))) {
		t.Error("the metrics do not give the new expiry")
	}

	manual, alerts := string(must(os.ReadFile("../../../docs/monitoring.md"))(t)), "../../../docs/alerts.yml"
	for _, name := range metricName.FindAllString(manual+string(must(os.ReadFile(alerts))(t)), -1) {
		if !regexp.MustCompile(`\b` + name + `\b`).MatchString(metrics) {
			t.Errorf("the node has no metric %s", name)
		}
	}
	for _, match := range regexp.MustCompile(`# TYPE (ruche_\w+)`).FindAllStringSubmatch(metrics, -1) {
		if !strings.Contains(manual, "`"+match[1]+"`") {
			t.Errorf("the manual lacks %s", match[1])
		}
	}
	if _, err := exec.LookPath("promtool"); err != nil {
		t.Skip("checking the alerts needs promtool; the rest was checked")
	}
	lint := exec.Command("promtool", "check", "metrics")
	lint.Stdin = strings.NewReader(metrics)
	for _, cmd := range []*exec.Cmd{lint, exec.Command("promtool", "check", "rules", alerts)} {
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Errorf("%v: %s", cmd.Args, out)
		}
	}
}
