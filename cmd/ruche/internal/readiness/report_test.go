package readiness

import (
	"crypto/sha256"
	"fmt"
	"testing"
)

func TestTheDigestIsOfSortedCompactJSON(t *testing.T) {
	r := Report{Epoch: 7, Rules: []Rule{{ID: "R1", Evidence: []string{"<é> & \"b\"\n"}}}, Digest: "an earlier one"}
	r.SetDigest()
	const text = `{"clusterId":"","epoch":"7","passed":false,` +
		`"rules":[{"evidence":["<é> & \"b\"\n"],"id":"R1","passed":false,"title":""}],` +
		`"schema":"","schemaDigest":"","time":"0001-01-01T00:00:00Z","warnings":null}`
	if want := fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(text))); r.Digest != want {
		t.Errorf("the digest is %s, want %s", r.Digest, want)
	}
}
