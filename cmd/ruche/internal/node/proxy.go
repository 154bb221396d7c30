package node

import (
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/ruchehq/ruche/internal/refuse"
)

// checkProxy validates what the options say of a reverse proxy.
func (o ServeOptions) checkProxy() error {
	for _, public := range o.Proxy.PublicURLs {
		if err := checkPublicURL(public); err != nil {
			return err
		}
	}
	isHTTPS := func(public string) bool { return strings.HasPrefix(strings.ToLower(public), "https:") }
	switch {
	case !o.Proxy.EndsTLS:
	case o.CertFile != "":
		return refuse.Invalid("with --proxy-ends-tls the node serves no certificate; give --tls-cert to the proxy instead")
	case !slices.ContainsFunc(o.Proxy.PublicURLs, isHTTPS):
		return refuse.Invalid("--proxy-ends-tls needs the proxy's https address as --public-url, such as https://ruche.example.com")
	}
	return nil
}

func checkPublicURL(text string) error {
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" || !validHost.MatchString(u.Hostname()) {
		return refuse.Invalid("--public-url is %s; give a URL such as https://ruche.example.com, with its host in ASCII", refuse.Quote(text))
	}
	if port, err := strconv.ParseUint(u.Port(), 10, 16); u.Port() != "" && (err != nil || port == 0) {
		return refuse.Invalid("--public-url has the port %s; give one from 1 to 65535", u.Port())
	}
	// A browser keeps a sign-in for a whole origin, so any other site under the same host could read it.
	if u.User != nil || strings.Trim(u.Path, "/") != "" || u.RawQuery != "" || u.Fragment != "" {
		return refuse.Invalid("--public-url has more than %s://%s; the console needs a host or a port of its own, so give only that",
			u.Scheme, u.Host)
	}
	return nil
}
