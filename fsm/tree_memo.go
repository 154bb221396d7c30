package fsm

import (
	"cmp"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
)

// A memo is the saved result of one step inside a handler. A task keeps its memos until it completes or is dropped,
// so work that is requeued does not pay for its steps again.

const (
	maxMemos = 10_000
	// firstMemoToken is a page token that no memo's name comes before.
	firstMemoToken = "\x00"
)

func memoKey(swarm string, delivery uint64, name string) string {
	return join(swarm, idKey(delivery)+name)
}

func (t *tx) checkMemo(memo *api.Memo) *api.Error {
	if memo != nil && memo.Name == "" {
		return refuse.Invalid("the memo has no name")
	}
	return cmp.Or(t.checkSize("the memo's name", memo.GetName()), t.checkBody("the memo's value", memo.GetValue()))
}

// savedMemo returns the task's memo that has the same name as this one, or nil.
func (t *tx) savedMemo(d *store.Delivery, memo *api.Memo) *store.Memo {
	if memo == nil || d.Memos == 0 {
		return nil
	}
	return t.memos.Get(memoKey(t.swarm, d.Id, memo.Name))
}

// saveMemo reports whether the task already had the memo.
func (t *tx) saveMemo(d *store.Delivery, memo *api.Memo) (repeated bool, err *api.Error) {
	switch saved := t.savedMemo(d, memo); {
	case memo == nil:
		return false, nil
	case saved != nil && saved.Value != memo.Value:
		return false, refuse.With(api.ReasonKeyReused, "delivery %d has already saved another result for step %s; give each step its own name",
			d.Id, refuse.Quote(memo.Name))
	case saved != nil:
		return true, nil
	case d.Memos >= maxMemos:
		return false, refuse.With(api.ReasonTooLarge, "a task saves at most %d steps; spawn children for the rest", maxMemos)
	}
	t.addsData = true
	t.memos.Put(&store.Memo{Swarm: t.swarm, DeliveryId: d.Id, Name: memo.Name, Value: memo.Value, Fence: d.Fence})
	return false, nil
}

// eachMemo visits a task's memos from a name on, until visit returns false.
func (t *tx) eachMemo(delivery uint64, from string, visit func(*api.Memo) bool) {
	t.memos.AscendPrefix(memoKey(t.swarm, delivery, ""), memoKey(t.swarm, delivery, from), func(memo *store.Memo) bool {
		return visit(&api.Memo{Name: memo.Name, Value: memo.Value})
	})
}

func (t *tx) listMemos(req *api.ListMemosRequest) (*api.ListMemosResponse, *api.Error) {
	d, err := t.findTask(req.DeliveryId)
	if err != nil {
		return nil, err
	}
	response, page := &api.ListMemosResponse{}, t.page(req.Limit)
	t.eachMemo(d.Id, cmp.Or(req.Name, req.PageToken), func(memo *api.Memo) bool {
		return (req.Name == "" || req.Name == memo.Name) && addToPage(page, &response.Memos, memo.Name, memo)
	})
	response.NextPageToken = page.next
	return response, nil
}

func (t *tx) dropMemos(d *store.Delivery) {
	if d.Memos > 0 {
		t.startCleanup(&store.Cleanup{Kind: cleanupDropMemos, Target: formatID(d.Id)})
	}
}

func (t *tx) dropNextMemo(c *store.Cleanup) (done bool) {
	delivery, _ := parseID(c.Target)
	return !removeFirstWithin(t.memos, memoKey(t.swarm, delivery, ""))
}
