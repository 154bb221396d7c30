package fsm

import (
	"cmp"
	"strconv"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/fsm/internal/table"
	"github.com/ruchehq/ruche/internal/refuse"
)

const (
	defaultPage = 100
	maxPage     = 1_000
	// maxScan bounds the records that one list looks at, shown or not.
	maxScan = 10_000
	// maxReplyBytes keeps replies under the 4 MiB that gRPC clients accept by default.
	maxReplyBytes = 3 << 20
)

// fits reserves room in the reply. The first item always fits.
func (t *tx) fits(bytes int64) bool {
	if t.replyBytes > 0 && t.replyBytes+int(bytes) > maxReplyBytes {
		return false
	}
	t.replyBytes += int(bytes)
	t.meter.Charge(int(bytes) / table.BytesPerUnit)
	return true
}

// page limits one reply of a list: by items, by bytes, by records scanned and by cost.
type page struct {
	tx            *tx
	room, scanned int
	// begun is set once a record has been added or skipped. Until then, cost does not end the page, so every page makes
	// progress.
	begun bool
	// endedHidden is set if the page ended at a record that it would have skipped.
	endedHidden bool
	// next is the page token: where the list stopped, if it did.
	next string
}

func (t *tx) page(limit uint32) *page {
	return &page{tx: t, room: int(min(cmp.Or(limit, defaultPage), maxPage))}
}

// reserve makes room for the record at position. If there is none, the page ends there.
func (p *page) reserve(position string, bytes int64) bool {
	if p.room == 0 || p.isCostly() || !p.tx.fits(bytes) {
		p.next = position
		return false
	}
	p.room--
	return true
}

// skip leaves out the record at position. If too many have been skipped, the page ends there.
func (p *page) skip(position string) bool {
	p.scanned++
	if p.scanned > maxScan || p.isCostly() {
		p.next, p.endedHidden = position, true
		return false
	}
	return true
}

// isCostly reports whether the page has passed the soft limit. Call it once for each record.
func (p *page) isCostly() bool {
	costly := p.begun && !p.tx.meter.UnderSoftLimit()
	p.begun = true
	return costly
}

// addToPage adds an item to a page, or skips it if it is nil. It reports whether to continue.
func addToPage[M proto.Message](p *page, items *[]M, position string, item M) bool {
	if !item.ProtoReflect().IsValid() {
		return p.skip(position)
	}
	if !p.reserve(position, recordBytes+int64(proto.Size(item))) {
		return false
	}
	*items = append(*items, item)
	return true
}

type pagedRequest interface {
	GetLimit() uint32
	GetPageToken() string
}

// listPage returns a page of one owner's list. show returns nil for a record to leave out.
func listPage[O comparable, M proto.Message](
	t *tx, x *table.Index[O], owner O, req pagedRequest, show func(id uint64) M,
) (items []M, next string, err *api.Error) {
	from, err := parseID(req.GetPageToken())
	if err != nil {
		return nil, "", err
	}
	page := t.page(req.GetLimit())
	x.Ascend(owner, from, func(r table.Item) bool { return addToPage(page, &items, formatID(r.Rank), show(r.ID)) })
	return items, page.next, nil
}

func formatID(n uint64) string {
	return strconv.FormatUint(n, 10)
}

func parseID(token string) (uint64, *api.Error) {
	if token == "" {
		return 0, nil
	}
	n, err := strconv.ParseUint(token, 10, 64)
	if err != nil {
		return 0, refuse.Invalid("pageToken %s is not from this list; pass a reply's nextPageToken", refuse.Quote(token))
	}
	return n, nil
}

// showTime returns nil for 0, which means that the time is not set.
func showTime(ms int64) *timestamppb.Timestamp {
	if ms == 0 {
		return nil
	}
	return timestamppb.New(time.UnixMilli(ms))
}

func showDuration(ns int64) *durationpb.Duration {
	return durationpb.New(time.Duration(ns))
}
