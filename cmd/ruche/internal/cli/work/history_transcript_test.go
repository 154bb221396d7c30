package work

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/stdio"
)

func TestALongTranscriptIsInOrderAndNotHeldInMemory(t *testing.T) {
	const messages = 10
	var printed strings.Builder
	transcript := &recordTranscript{s: session.New(stdio.New(nil, &printed, &printed))}
	defer transcript.close()
	body, want := strings.Repeat("x", maxHeldBytes/4), make([]string, messages)
	for id := messages; id > 0; id-- {
		message := &api.Message{Id: uint64(id), Sender: "a", To: []string{"b"}, Body: body}
		if err := transcript.add(t.Context(), record{message: message}); err != nil {
			t.Fatal(err)
		}
		if len(transcript.held) > 4 {
			t.Fatalf("it holds %d messages", len(transcript.held))
		}
		want[id-1] = fmt.Sprintf("  a to b (message %d)\n    BODY\n", id)
	}
	err := transcript.flush(t.Context())
	if got := strings.ReplaceAll(printed.String(), body, "BODY"); err != nil || got != strings.Join(want, "\n") {
		t.Errorf("it gave %v, and printed:\n%.1000s", err, got)
	}
}
