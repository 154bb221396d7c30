package wire

import (
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
)

const (
	// MaxAttachments is the most that one message, or one result, has.
	MaxAttachments = 16
	// MaxAttachmentBytes is the size of the largest attachment.
	MaxAttachmentBytes = 100 << 20
)

// CheckAttachmentNames refuses names that a reader could not safely save side by side in a folder, and too many of them.
func CheckAttachmentNames(names ...string) *api.Error {
	const maxFileName = 255
	if len(names) > MaxAttachments {
		return refuse.With(api.ReasonTooLarge, "there are %d attachments, and the limit is %d; pack them in one file",
			len(names), MaxAttachments)
	}
	isUnsafe := func(r rune) bool { return r == '/' || r == '\\' || r < ' ' || r == 0x7f }
	for i, name := range names {
		if name == "" || name == "." || name == ".." || len(name) > maxFileName || strings.ContainsFunc(name, isUnsafe) || !utf8.ValidString(name) {
			return refuse.Invalid("%s is no name for an attachment; give a file name of up to %d bytes, with no slash or control character",
				refuse.Quote(name), maxFileName)
		}
		if slices.ContainsFunc(names[:i], func(other string) bool { return Fold(other) == Fold(name) }) {
			return refuse.Invalid("two attachments are named %s, ignoring case; rename one", refuse.Quote(name))
		}
	}
	return nil
}

// AttachmentTooLarge is the answer to a file over MaxAttachmentBytes.
func AttachmentTooLarge(name string) *api.Error {
	return refuse.With(api.ReasonTooLarge, "%s is over the limit of %d MiB for an attachment; split the file, or compress it",
		refuse.Quote(name), MaxAttachmentBytes>>20)
}
