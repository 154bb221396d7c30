package admin

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/stdio"
	"github.com/ruchehq/ruche/tests/testcluster"
)

func TestProgressIsALineNowAndThenForPeopleOnly(t *testing.T) {
	for json, want := range map[bool]string{false: "2.0 MiB of 5.0 MiB saved\n4.0 MiB of 5.0 MiB saved\n", true: ""} {
		synctest.Test(t, func(t *testing.T) {
			var notes strings.Builder
			std := stdio.New(nil, io.Discard, &notes)
			std.JSON = json
			progress := newProgress(t.Context(), std, "saved", 5<<20)
			for range 5 {
				time.Sleep(progressEvery / 2)
				_, _ = progress.Write(make([]byte, 1<<20))
			}
			if notes.String() != want {
				t.Errorf("with JSON %t, it showed %q", json, &notes)
			}
		})
	}
}

func TestBackupAndRestoreShowProgressAndCanBeInterrupted(t *testing.T) {
	defer func(usual time.Duration) { progressEvery = usual }(progressEvery)
	progressEvery = 0
	const fixtures = "../../../testdata/format2/"
	stored, err := os.ReadFile(fixtures + "backup")
	if err != nil {
		t.Fatal(err)
	}
	operator := testcluster.Start(t, testcluster.Options{Nodes: 1}).Operator
	load := func(ctx context.Context, std *stdio.Streams, path string, copied io.Writer) error {
		state, _, err := loadBackup(ctx, std, path, t.TempDir())
		if err != nil {
			return err
		}
		_, err = copied.Write(stored)
		return errors.Join(err, state.Close())
	}
	for name, test := range map[string]struct {
		// run writes the backup that it has dealt with to w.
		run func(ctx context.Context, std *stdio.Streams, w io.Writer) error
		// last is the last line, given the size of that backup.
		last string
	}{
		"a backup of a cluster": {func(ctx context.Context, std *stdio.Streams, w io.Writer) error {
			return download(ctx, std, operator, &api.BackupRequest{}, w)
		}, "%s of "},
		"a backup of a folder": {func(ctx context.Context, std *stdio.Streams, w io.Writer) error {
			return readFolder(ctx, std, fixtures+"folder", false, w)
		}, "%s of "},
		"a restore from a file": {func(ctx context.Context, std *stdio.Streams, w io.Writer) error {
			return load(ctx, std, fixtures+"backup", w)
		}, "%s of %[1]s loaded"},
		"a restore from a pipe": {func(ctx context.Context, std *stdio.Streams, w io.Writer) error {
			return load(ctx, std, stdio.Dash, w)
		}, "%s loaded"},
	} {
		var notes, backup bytes.Buffer
		err := test.run(t.Context(), stdio.New(bytes.NewReader(stored), io.Discard, &notes), &backup)
		lines := strings.Split(strings.TrimSpace(notes.String()), "\n")
		if want := fmt.Sprintf(test.last, roundedSize(uint64(backup.Len()))); err != nil || !strings.HasPrefix(lines[len(lines)-1], want) {
			t.Errorf("%s gave %v and showed %q, which should end with %q", name, err, lines, want)
		}
		interrupted, interrupt := context.WithCancel(t.Context())
		interrupt()
		if test.run(interrupted, stdio.New(bytes.NewReader(stored), io.Discard, io.Discard), io.Discard) == nil {
			t.Errorf("%s went on after an interrupt", name)
		}
	}
}
