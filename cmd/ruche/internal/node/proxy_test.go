package node

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ruchehq/ruche/transport"
)

func TestProxySettings(t *testing.T) {
	for _, test := range []struct {
		url, certificate string
		endsTLS          bool
		want             string
	}{
		{url: "https://ruche.example", endsTLS: true, want: "<nil>"},
		{url: "HTTP://[::1]:8080/", want: "<nil>"},
		{url: "", want: "give a URL such as"},
		{url: "ruche.example:443", want: "give a URL such as"},
		{url: "https://*.example", want: "give a URL such as"},
		{url: "https://ruché.example", want: "in ASCII"},
		{url: "https://ruche.example:70000", want: "from 1 to 65535"},
		{url: "https://example.com/ruche", want: "more than https://example.com;"},
		{url: "https://me:secret@example.com", want: "more than https://example.com;"},
		{url: "http://ruche.example", endsTLS: true, want: "needs the proxy's https address"},
		{url: "https://ruche.example", endsTLS: true, certificate: "cert.pem", want: "serves no certificate"},
	} {
		err := ServeOptions{CertFile: test.certificate, Proxy: transport.Proxy{PublicURLs: []string{test.url}, EndsTLS: test.endsTLS}}.checkProxy()
		if !strings.Contains(fmt.Sprint(err), test.want) {
			t.Errorf("%+v: got %v", test, err)
		}
	}
}
