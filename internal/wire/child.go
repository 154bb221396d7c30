package wire

import (
	"crypto/sha256"
	"fmt"
	"strings"

	"github.com/ruchehq/ruche/api"
)

// DerivedStepPrefix begins the name of a child that was given none.
const DerivedStepPrefix = "call-"

// DerivedStep returns the name of a child that was given none. Every client must derive the same. A question gives its
// attachments too, so that an answer holds only for the files that the person saw.
func DerivedStep(to, body string, attachments ...*api.Attachment) string {
	parts := []string{to, body}
	for _, a := range attachments {
		parts = append(parts, a.GetName(), a.GetDigest())
	}
	sum := sha256.Sum256([]byte(strings.Join(parts, "\x00")))
	return fmt.Sprintf("%s%x", DerivedStepPrefix, sum[:8])
}
