//go:build system && unix

package e2e

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"
)

// nginx is a real nginx. Its sites have only the directives that they are given, so all else is at nginx's defaults.
type nginx struct {
	shell
	// certificate is for its TLS sites, and is its own CA.
	certificate, key string
	config           string
}

func newNginx(t *testing.T) *nginx {
	if _, err := exec.LookPath("nginx"); err != nil {
		t.Skip("this needs nginx")
	}
	n := &nginx{shell: newShell(t)}
	n.certificate, n.key = filepath.Join(n.home, "cert.pem"), filepath.Join(n.home, "key.pem")
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))(t)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "proxy"}, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1), net.IPv4zero},
		IsCA:        true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageDigitalSignature | x509.KeyUsageCertSign,
	}
	for path, block := range map[string]*pem.Block{
		n.certificate: {Type: "CERTIFICATE", Bytes: must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))(t)},
		n.key:         {Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(key))(t)},
	} {
		must(0, os.WriteFile(path, pem.EncodeToMemory(block), 0o600))(t)
	}
	return n
}

// site adds a server with these parameters of listen and these directives in its one location, and returns its URL.
func (n *nginx) site(listen, directives string) string {
	addr := freeAddr(n.t)
	n.config += fmt.Sprintf("server { listen %s %s; location / { %s } }\n", addr, listen, directives)
	if listen == "" {
		return "http://" + addr
	}
	return "https://" + addr
}

// serve runs nginx as one process, with all its files in the shell's home.
func (n *nginx) serve() {
	config := fmt.Sprintf(`daemon off; master_process off; pid pid; error_log stderr; events {}
		http {
			access_log access.log; client_body_temp_path body; proxy_temp_path proxy;
			fastcgi_temp_path other; uwsgi_temp_path other; scgi_temp_path other;
			ssl_certificate %s; ssl_certificate_key %s;
			%s
		}`, n.certificate, n.key, n.config)
	path := filepath.Join(n.home, "nginx.conf")
	must(0, os.WriteFile(path, []byte(config), 0o600))(n.t)
	p := n.launch(n.program("nginx", "-p", n.home, "-c", path, "-e", "stderr"))
	eventually(n.t, "nginx listens", func() bool {
		if !p.running() {
			n.t.Fatal("nginx did not start")
		}
		_, err := os.Stat(filepath.Join(n.home, "pid"))
		return err == nil
	})
}

func (n *nginx) accessLog() string {
	return string(must(os.ReadFile(filepath.Join(n.home, "access.log")))(n.t))
}

// serveConnections returns the address of a port that gives each connection to a function, and then closes it.
func serveConnections(t *testing.T, serve func(net.Conn)) string {
	socket := must(net.Listen("tcp", "127.0.0.1:0"))(t)
	t.Cleanup(func() { _ = socket.Close() })
	go func() {
		for {
			conn, err := socket.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				serve(conn)
			}()
		}
	}()
	return socket.Addr().String()
}

// forwardPort returns the address of a port that leads to another, as ssh -L and kubectl port-forward give.
func forwardPort(t *testing.T, to string) string {
	return serveConnections(t, func(near net.Conn) { splice(near, to) })
}

// splice copies between a connection and an address until either side ends.
func splice(near net.Conn, to string) {
	far, err := net.Dial("tcp", to)
	if err != nil {
		return
	}
	go func() {
		_, _ = io.Copy(far, near)
		_ = far.Close()
	}()
	_, _ = io.Copy(near, far)
}
