package pki

import (
	"bytes"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"slices"

	"github.com/ruchehq/ruche/api"
)

// Hash identifies the CA. It is empty for nil.
func (ca *CA) Hash() string {
	if ca == nil {
		return ""
	}
	return Hash(ca.Cert)
}

// Successor makes the CA that is to replace this one, and the public record of that.
func (ca *CA) Successor() (*CA, *api.CARotation, error) {
	// Verifiers find an issuer by its name, so each CA needs its own.
	next, err := newCA(pkix.Name{CommonName: ca.Cert.Subject.CommonName, SerialNumber: rand.Text()})
	if err != nil {
		return nil, nil, err
	}
	cross, err := x509.CreateCertificate(rand.Reader, next.Cert, ca.Cert, next.Cert.PublicKey, ca.Key.private)
	if err != nil {
		return nil, nil, err
	}
	return next, &api.CARotation{
		ReplacedHash: ca.Hash(), Hash: next.Hash(), Certificate: string(next.PEM()), CrossCertificate: string(certificatePEM(cross)),
	}, nil
}

// crossChain returns the cross-certificates that lead back from the CA with this hash, in DER.
func crossChain(hash string, rotations []*api.CARotation) (chain [][]byte) {
	for _, rotation := range slices.Backward(rotations) {
		block, _ := pem.Decode([]byte(rotation.CrossCertificate))
		if rotation.Hash == hash && block != nil {
			chain, hash = append(chain, block.Bytes), rotation.ReplacedHash
		}
	}
	return chain
}

// Follow returns the PEM certificates in trusted, with each CA that has been replaced swapped for its latest successor. It
// believes a rotation only if the replaced CA signed it, so no cluster can replace another's CA. If nothing changes, it
// returns trusted itself and false.
func Follow(trusted []byte, rotations []*api.CARotation) (_ []byte, changed bool) {
	if len(rotations) == 0 {
		return trusted, false
	}
	certificates := parseCertificates(trusted)
	for _, rotation := range rotations {
		for i, old := range certificates {
			if next := successorOf(old, rotation); next != nil {
				certificates[i], changed = next, true
			}
		}
	}
	if !changed {
		return trusted, false
	}
	var followed []byte
	for i, certificate := range certificates {
		if !slices.ContainsFunc(certificates[:i], certificate.Equal) {
			followed = append(followed, certificatePEM(certificate.Raw)...)
		}
	}
	return followed, true
}

// successorOf returns the rotation's CA if old has vouched for it, and otherwise nil.
func successorOf(old *x509.Certificate, rotation *api.CARotation) *x509.Certificate {
	if Hash(old) != rotation.ReplacedHash {
		return nil
	}
	pair := parseCertificates([]byte(rotation.Certificate + rotation.CrossCertificate))
	if len(pair) != 2 {
		return nil
	}
	next, cross := pair[0], pair[1]
	vouched := cross.IsCA && cross.CheckSignatureFrom(old) == nil && bytes.Equal(cross.RawSubjectPublicKeyInfo, next.RawSubjectPublicKeyInfo)
	if !vouched || next.CheckSignatureFrom(next) != nil {
		return nil
	}
	return next
}

// parseCertificates passes over whatever is not a certificate, as a pool of roots does.
func parseCertificates(text []byte) (certificates []*x509.Certificate) {
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if certificate, err := x509.ParseCertificate(block.Bytes); err == nil {
			certificates = append(certificates, certificate)
		}
	}
	return certificates
}
