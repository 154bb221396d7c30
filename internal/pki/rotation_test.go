package pki

import (
	"crypto/x509"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
)

func succeed(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// lineage returns a CA, its successors, and the rotations between them.
func lineage(t *testing.T, successors int) (cas []*CA, rotations []*api.CARotation) {
	ca, err := NewCA("test")
	succeed(t, err)
	cas = append(cas, ca)
	for i := range successors {
		next, rotation, err := cas[i].Successor()
		succeed(t, err)
		cas, rotations = append(cas, next), append(rotations, rotation)
	}
	return cas, rotations
}

func stagedKeyring(t *testing.T, current, next *CA) *Keyring {
	dir := t.TempDir()
	succeed(t, current.Save(dir))
	keys, err := OpenKeyring(dir)
	succeed(t, err)
	succeed(t, keys.Stage(next))
	return keys
}

func TestAPromotionSurvivesACrashAfterEachWrite(t *testing.T) {
	cas, _ := lineage(t, 1)
	old, next := cas[0], cas[1]
	for written, wantCurrent := range []*CA{old, next, next} {
		dir := stagedKeyring(t, old, next).dir
		for _, file := range []string{keyFile, certFile}[:written] {
			content := map[string][]byte{keyFile: next.Key.PEM(), certFile: next.PEM()}[file]
			succeed(t, os.WriteFile(filepath.Join(dir, file), content, 0o600))
		}
		keys, err := OpenKeyring(dir)
		succeed(t, err)
		if keys.Current().Hash() != wantCurrent.Hash() || keys.Next().Hash() != next.Hash() {
			t.Errorf("after %d writes, the keyring has other CAs", written)
		}
		succeed(t, keys.Promote())
		keys, err = OpenKeyring(dir)
		succeed(t, err)
		if keys.Current().Hash() != next.Hash() || keys.Next() != nil || keys.Find(old.Hash()) != nil {
			t.Errorf("after %d writes, the promotion did not finish", written)
		}
	}
}

func TestADamagedNextCAIsNamed(t *testing.T) {
	cas, _ := lineage(t, 1)
	dir := stagedKeyring(t, cas[0], cas[1]).dir
	succeed(t, os.Truncate(filepath.Join(dir, nextFile), 300))
	if _, err := OpenKeyring(dir); err == nil || !strings.Contains(err.Error(), nextFile) {
		t.Errorf("got %v", err)
	}
}

func TestAClientOfAReplacedCAIsServedOnlyWithItsCrossCertificate(t *testing.T) {
	cas, rotations := lineage(t, 2)
	keys := stagedKeyring(t, cas[1], cas[2])
	succeed(t, keys.Promote())
	for from := range len(rotations) + 1 {
		served, err := keys.ServerCertificates(func() []*api.CARotation { return rotations[from:] }, "node")(nil)
		succeed(t, err)
		for i, ca := range cas {
			options := x509.VerifyOptions{DNSName: "node", Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool()}
			options.Roots.AddCert(ca.Cert)
			for _, der := range served.Certificate[1:] {
				options.Intermediates.AppendCertsFromPEM(certificatePEM(der))
			}
			if _, err := served.Leaf.Verify(options); (err == nil) != (i >= from) {
				t.Errorf("with the rotations from %d on, a client of CA %d got %v", from, i, err)
			}
		}
	}
}

func TestFollowBelievesOnlyWhatTheReplacedCASigned(t *testing.T) {
	cas, rotations := lineage(t, 2)
	foreign, theirs := lineage(t, 1)
	for _, trusted := range [][]byte{cas[0].PEM(), cas[1].PEM(), slices.Concat(cas[0].PEM(), cas[2].PEM())} {
		got, changed := Follow(slices.Concat(foreign[0].PEM(), trusted), rotations)
		if want := slices.Concat(foreign[0].PEM(), cas[2].PEM()); !changed || !slices.Equal(got, want) {
			t.Errorf("got %s", got)
		}
	}
	for name, forge := range map[string]func(*api.CARotation){
		"another's signature": func(r *api.CARotation) {
			r.Certificate, r.CrossCertificate = theirs[0].Certificate, theirs[0].CrossCertificate
		},
		"another key":          func(r *api.CARotation) { r.Certificate = theirs[0].Certificate },
		"no cross-certificate": func(r *api.CARotation) { r.CrossCertificate = "" },
	} {
		forged := proto.CloneOf(rotations[0])
		forge(forged)
		if got, changed := Follow(cas[0].PEM(), []*api.CARotation{forged}); changed || !slices.Equal(got, cas[0].PEM()) {
			t.Errorf("a rotation with %s was believed", name)
		}
	}
}
