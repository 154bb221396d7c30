package contexts

import (
	"cmp"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/ruchehq/ruche/internal/wire"
)

var (
	validClusterID = regexp.MustCompile(`^[a-z0-9]{1,64}$`)
	validAgentKey  = regexp.MustCompile(`^[a-z0-9][a-z0-9._-]*/[a-z0-9][a-z0-9._-]*$`)
	validToken     = regexp.MustCompile(`^[!-~]+$`)
)

// Prepare validates an export, and normalises its header, endpoints and CA.
func (e *Export) Prepare() (err error) {
	e.exportHeader = exportHeader{exportFormat, exportVersion}
	switch {
	case !validClusterID.MatchString(e.ClusterID):
		return errors.New(`"clusterId" is missing, or is no cluster's id`)
	case len(e.Endpoints) == 0:
		return errors.New(`"endpoints" lists no node`)
	case e.OperatorToken != "" && e.Agent != nil:
		return errors.New(`it has both "operatorToken" and "agent", but an export holds one token at most`)
	case e.OperatorToken != "" && !validToken.MatchString(e.OperatorToken):
		return errors.New(`"operatorToken" holds a space or a character that no token has`)
	case e.Agent != nil && !validAgentKey.MatchString(e.Agent.Key):
		return errors.New(`the agent's "key" must be swarm/name, in lower case`)
	case e.Agent != nil && !validToken.MatchString(e.Agent.Token):
		return errors.New(`the agent's "token" is missing, or holds a space or a character that no token has`)
	}
	urls := make([]string, len(e.Endpoints))
	for i, endpoint := range e.Endpoints {
		urls[i], err = endpointURL(endpoint)
		if err != nil {
			return fmt.Errorf("endpoint %d %w", i+1, err)
		}
	}
	e.Endpoints = urls
	if e.CA != "" {
		e.CA, err = CleanCA(e.CA)
	}
	return err
}

func endpointURL(text string) (string, error) {
	text = wire.CompleteURL(text)
	u, err := url.Parse(text)
	if err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https" || strings.ContainsAny(text, "@?#, ") {
		return "", errors.New("is not a URL such as https://10.0.0.1:7420")
	}
	if port, err := strconv.ParseUint(cmp.Or(u.Port(), "443"), 10, 16); err != nil || port == 0 {
		return "", errors.New("has a port outside 1 to 65535")
	}
	if u.Scheme == "http" && !wire.IsLoopback(u.Hostname()) {
		return "", errors.New("is plain HTTP to another machine, where no saved token is ever sent; use https")
	}
	return text, nil
}

// AllLoopback reports whether endpoints reach no machine but the one that uses them.
func AllLoopback(endpoints []string) bool {
	return !slices.ContainsFunc(endpoints, func(endpoint string) bool {
		full, _ := endpointURL(endpoint)
		return !wire.IsLoopbackURL(full)
	})
}

// CleanCA returns the certificates in PEM text in a canonical form, so that equal sets are equal strings.
func CleanCA(text string) (string, error) {
	var certificates []string
	for block, rest := pem.Decode([]byte(text)); block != nil; block, rest = pem.Decode(rest) {
		if block.Type != "CERTIFICATE" {
			return "", errors.New("the CA holds more than certificates, perhaps a private key")
		}
		if _, err := x509.ParseCertificate(block.Bytes); err != nil {
			return "", errors.New("the CA holds a damaged certificate")
		}
		certificates = append(certificates, string(pem.EncodeToMemory(&pem.Block{Type: block.Type, Bytes: block.Bytes})))
	}
	// Decode passes over a block that it cannot read.
	if len(certificates) == 0 || len(certificates) != strings.Count(text, "-----BEGIN") {
		return "", errors.New("the CA is not whole certificates in PEM")
	}
	slices.Sort(certificates)
	return strings.Join(slices.Compact(certificates), ""), nil
}
