package spelling

import (
	"strings"
	"testing"
)

func TestNearOffersThreeNamesByDistanceAndThenByName(t *testing.T) {
	names := []string{"bobby-tables", "rob", "", "bob", "bab", "rob", "alice", "bo" + strings.Repeat("b", MaxBytes)}
	for text, want := range map[string]string{"bob": "bob bab rob", "bobb": "bob bab rob", "bobby-": "bobby-tables", "zed": "", "": ""} {
		if got := strings.Join(Near(text, names), " "); got != want {
			t.Errorf("Near(%q) = %q, want %q", text, got, want)
		}
	}
}

func TestNearestIgnoresCaseAndSeparators(t *testing.T) {
	names := []string{"as", "data-dir", "maxAttempts"}
	for text, want := range map[string]string{"DATA_DIR": "data-dir", "max_atempts": "maxAttempts", "AS": "as", "db": "", "colour": ""} {
		if got := Nearest(text, names); got != want {
			t.Errorf("Nearest(%q) = %q, want %q", text, got, want)
		}
	}
}
