package fsm

import (
	"cmp"
	"fmt"
	"math"
	"strings"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/fsm/internal/table"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
	"github.com/ruchehq/ruche/internal/wire"
)

// A search walks backwards through the narrowest index that its filters allow, and tests each record against the rest.
// A page ends at the soft limit, however few records have matched. Records that the caller may not see have a limit of
// their own. Otherwise a caller could make a page end at one, and learn that it fits the filters.

const (
	// searchCost is charged for each record that a search looks at. Most come from the disk, and must be decoded.
	searchCost = 200
	// briefRunes is how much of each text a brief search gives.
	briefRunes = 200
	// maxHiddenCost is how much a page may spend on records that the caller may not see.
	maxHiddenCost = readSoftLimit / 2
)

// searchRequest has the filters that all searches share.
type searchRequest interface {
	pagedRequest
	GetSinceTime() *timestamppb.Timestamp
	GetUntilTime() *timestamppb.Timestamp
	GetText() string
	GetBrief() bool
}

type search struct {
	*tx
	page *page
	// top is the highest id that has yet to be looked at.
	top uint64
	// A record's time must be at or after sinceMs, and before untilMs.
	sinceMs, untilMs int64
	// text is in lower case.
	text  string
	brief bool
	// hiddenCost is what the page has spent on records that the caller may not see.
	hiddenCost int
}

func (t *tx) newSearch(req searchRequest) (*search, *api.Error) {
	s := &search{tx: t, page: t.page(req.GetLimit()), text: strings.ToLower(req.GetText()), brief: req.GetBrief()}
	top, badToken := parseID(req.GetPageToken())
	since, badSince := millisOf("sinceTime", req.GetSinceTime(), 0)
	until, badUntil := millisOf("untilTime", req.GetUntilTime(), math.MaxInt64)
	if err := cmp.Or(badToken, badSince, badUntil, t.checkSize("the text", req.GetText())); err != nil {
		return nil, err
	}
	if req.GetSinceTime() != nil && req.GetUntilTime() != nil && req.GetUntilTime().AsTime().Before(req.GetSinceTime().AsTime()) {
		return nil, refuse.Invalid("untilTime is before sinceTime; swap them")
	}
	s.top, s.sinceMs, s.untilMs = min(cmp.Or(top, t.root.Revision), t.root.Revision), since, until
	return s, nil
}

// millisOf rounds up, since the times that it will be compared with are whole milliseconds.
func millisOf(field string, time *timestamppb.Timestamp, absent int64) (int64, *api.Error) {
	switch {
	case time == nil:
		return absent, nil
	case !time.IsValid():
		return 0, refuse.Invalid("%s is not a time", field)
	}
	return time.Seconds*1000 + (int64(time.Nanos)+999_999)/1_000_000, nil
}

// watchWall measures how far the wall time of entries has ever gone back. A record's time is then never more than that
// below the time of one with a lower id, which lets a search go by ids. That does not hold for records of feature level 1.
func (m *machine) watchWall() {
	m.root.LatestWallMs = max(m.root.LatestWallMs, m.root.WallMs)
	m.root.WallSetbackMs = max(m.root.WallSetbackMs, m.root.LatestWallMs-m.root.WallMs)
}

// skipToUntil lowers top past the records that are too late, by a binary search. lastUpTo returns the id and the time of
// the last record up to an id, or 0 if there is none.
func (s *search) skipToUntil(lastUpTo func(top uint64) (id uint64, ms int64)) {
	if s.untilMs == math.MaxInt64 {
		return
	}
	for low := s.root.Level1Revision; low < s.top; {
		middle := low + (s.top-low+1)/2
		if id, ms := lastUpTo(middle); id > s.root.Level1Revision && ms-s.root.WallSetbackMs >= s.untilMs {
			s.top = id - 1
		} else {
			low = middle
		}
	}
}

// skipIfEarly reports whether a record shows that it and those before it, of its feature level, are too early. If so, it
// lowers top past them.
func (s *search) skipIfEarly(id uint64, ms int64) bool {
	switch level1 := s.root.Level1Revision; {
	case id > level1 && ms+s.root.WallSetbackMs < s.sinceMs:
		s.top = level1
	case id <= level1 && s.isAfterLevel1(s.sinceMs):
		s.top = 0
	default:
		return false
	}
	return true
}

// skipHidden passes over a record that the caller may not see, and reports whether to continue. usedBefore is the meter's
// reading from before the record was found.
func (s *search) skipHidden(position uint64, usedBefore int) bool {
	if s.hiddenCost > maxHiddenCost {
		s.page.next = formatID(position)
		return false
	}
	cost := s.meter.Used - usedBefore
	s.hiddenCost += cost
	s.meter.SoftLimit += cost
	return true
}

func (s *search) isInPeriod(ms int64) bool {
	return s.sinceMs <= ms && ms < s.untilMs
}

func (s *search) isIn(text string) bool {
	s.meter.Charge(len(text) / matchStepsPerUnit)
	return strings.Contains(strings.ToLower(text), s.text)
}

func (s *search) shown(text string) string {
	if s.brief && len(text) > briefRunes {
		return fmt.Sprintf("%.*s", briefRunes, text)
	}
	return text
}

// findActor returns the name of an agent that the swarm has or had, or of the operator. It returns "" for "".
func (t *tx) findActor(text string) (string, *api.Error) {
	if text == "" || wire.Fold(text) == actorOperator {
		return wire.Fold(text), nil
	}
	agent, err := t.findAgent(addressOf(text))
	return agent.GetName(), err
}

// matchWrite returns a write as it is to be shown, or nil.
func (s *search) matchWrite(w *store.Write, author, keyPrefix string) *api.Write {
	wanted := s.isInPeriod(w.UpdatedMs) && cmp.Or(author, w.Author) == w.Author && strings.HasPrefix(w.Key, keyPrefix)
	if !wanted || s.text != "" && !s.isIn(w.Key) && !s.isIn(w.Value) {
		return nil
	}
	return &api.Write{
		Key: w.Key, Value: s.shown(w.Value), Revision: w.Revision, Author: w.Author, Time: showTime(w.UpdatedMs), Deleted: w.Deleted,
	}
}

func (t *tx) searchWrites(req *api.SearchWritesRequest) (*api.SearchWritesResponse, *api.Error) {
	s, badFilter := t.newSearch(req)
	author, badAgent := t.findActor(req.Agent)
	if err := cmp.Or(badFilter, badAgent); err != nil {
		return nil, err
	}
	index, owner := t.writesBy, name{t.swarm, author}
	if req.Key != "" {
		if req.KeyPrefix != "" {
			return nil, refuse.Invalid("give either key or keyPrefix")
		}
		if err := cmp.Or(t.checkKey(req.Key), t.require(actionRead, typeKey, req.Key)); err != nil {
			return nil, err
		}
		index, owner = t.writesOn, name{t.swarm, req.Key}
	}
	s.skipToUntil(func(top uint64) (uint64, int64) {
		id := index.AtOrBefore(owner, top).ID
		return id, t.writes.Peek(id).GetUpdatedMs()
	})
	response := &api.SearchWritesResponse{}
	for more := true; more; {
		used := t.meter.Used
		t.meter.Charge(searchCost + table.ReadCost)
		w := t.writes.Get(index.AtOrBefore(owner, s.top).ID)
		if w == nil {
			break
		}
		if s.skipIfEarly(w.Revision, w.UpdatedMs) {
			continue
		}
		if t.may(actionRead, typeKey, w.Key) {
			more = addToPage(s.page, &response.Writes, formatID(w.Revision), s.matchWrite(w, author, req.KeyPrefix))
		} else {
			more = s.skipHidden(w.Revision, used)
		}
		s.top = w.Revision - 1
	}
	response.NextPageToken = s.page.next
	return response, nil
}
