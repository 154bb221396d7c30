package fsm

import (
	"cmp"
	"math"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/fsm/internal/table"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
)

// maxInputsAndMemos bounds the inputs and memos that one reply to a Take or a Fetch carries.
const maxInputsAndMemos = 2000

// givenPrerequisites returns the prerequisites whose results a delivery is given.
func (t *tx) givenPrerequisites(d *store.Delivery) []uint64 {
	if message := t.messages.Get(d.MessageId); message.WithInputs {
		return message.After
	}
	return nil
}

// showInput returns the result of a delivery only once it has ended.
func (t *tx) showInput(d *store.Delivery) *api.Input {
	shown := &api.Input{
		MessageId: d.MessageId, DeliveryId: d.Id, Recipient: d.Recipient, Step: t.messages.Get(d.MessageId).Step, State: shownState(d),
	}
	if hasEnded(d) {
		shown.Result, shown.Attachments = t.resultOf(d), showAttachments(d.Attachments, d.MessageId)
	}
	return shown
}

// firstFrom returns the first of some sorted ids that is not below from, or else math.MaxUint64.
func firstFrom(ids []uint64, from uint64) uint64 {
	if i, _ := slices.BinarySearch(ids, from); i < len(ids) {
		return ids[i]
	}
	return math.MaxUint64
}

// eachInput visits a task's inputs from an id on, until visit returns false.
func (t *tx) eachInput(task *store.Delivery, from uint64, visit func(position string, input *api.Input) bool) {
	prerequisites := t.givenPrerequisites(task)
	next := func(from uint64) uint64 { return min(firstFrom(prerequisites, from), firstFrom(task.Inputs, from)) }
	first := from
	if d := t.deliveries.Get(from); d != nil {
		first = d.MessageId
	}
	for id := next(first); id != math.MaxUint64; id = next(id + 1) {
		isPrerequisite := firstFrom(prerequisites, id) == id
		var more bool
		if message := t.messages.Get(id); message == nil {
			more = visit(formatID(id), &api.Input{MessageId: id, Prerequisite: isPrerequisite})
		} else {
			more = t.eachDelivery(message, from, func(d *store.Delivery) bool {
				input := t.showInput(d)
				input.Prerequisite = isPrerequisite
				return visit(formatID(d.Id), input)
			})
		}
		if !more {
			return
		}
	}
}

// findTask returns a delivery whose message the caller may see. Unlike findDelivery, it changes nothing.
func (t *tx) findTask(id uint64) (*store.Delivery, *api.Error) {
	if d := t.deliveries.Get(id); d != nil && t.seesMessage(t.messages.Get(d.MessageId)) {
		return d, nil
	}
	return nil, refuse.With(api.ReasonNotFound,
		"there is no delivery %d that %s may see, or it has been dropped; use a delivery's id, not its message's", id, t.actor)
}

func (t *tx) listInputs(req *api.ListInputsRequest) (*api.ListInputsResponse, *api.Error) {
	from, badToken := parseID(req.PageToken)
	d, err := t.findTask(req.DeliveryId)
	if err := cmp.Or(badToken, err); err != nil {
		return nil, err
	}
	response, page := &api.ListInputsResponse{}, t.page(req.Limit)
	t.eachInput(d, from, func(position string, input *api.Input) bool {
		return addToPage(page, &response.Inputs, position, input)
	})
	response.NextPageToken = page.next
	return response, nil
}

func (t *tx) listChildren(req *api.ListChildrenRequest) (*api.ListChildrenResponse, *api.Error) {
	if _, err := t.findTask(req.DeliveryId); err != nil {
		return nil, err
	}
	children, next, err := listPage(t, t.childrenOf, req.DeliveryId, req, func(id uint64) *api.Input {
		d := t.deliveries.Get(id)
		// A follow-up's step could be mistaken for a child's of the same name.
		if t.messages.Get(d.MessageId).FollowUp {
			return nil
		}
		return t.showInput(d)
	})
	return &api.ListChildrenResponse{Children: children, NextPageToken: next}, err
}

// chargeInputsAndMemos charges every replica for the inputs and memos that only the coordinator will add to the reply.
func (t *tx) chargeInputsAndMemos(d *store.Delivery) {
	inputs := len(t.givenPrerequisites(d)) + len(d.Inputs)
	items := min(inputs+int(d.Memos), maxInputsAndMemos-t.inputsAndMemos)
	t.inputsAndMemos += items
	t.meter.Charge(3 * table.ReadCost * items)
}

// replyRoom is what a reply has left for inputs and memos, once it has all its bodies.
type replyRoom struct {
	items int
	bytes int64
	// unusedBytes is the size of the items that were read, and did not fit.
	unusedBytes int64
}

func (r *replyRoom) reserve(item proto.Message) bool {
	size := recordBytes + int64(proto.Size(item))
	if r.items == 0 || size > r.bytes {
		r.unusedBytes += size
		return false
	}
	r.items--
	r.bytes -= size
	return true
}

// addInputsAndMemos adds the inputs of each delivery, and the memos of those that were taken, as far as the reply has room.
func (t *tx) addInputsAndMemos(deliveries []*api.Delivery) {
	room := replyRoom{items: maxInputsAndMemos, bytes: maxReplyBytes}
	var wanting []*api.Delivery
	for _, shown := range deliveries {
		if d := t.deliveries.Get(shown.Id); d != nil {
			room.bytes -= t.fullSize(d)
			wanting = append(wanting, shown)
		}
	}
	for _, shown := range wanting {
		d := t.deliveries.Get(shown.Id)
		hasMemos := shown.State == stateAccepted && d.Memos > 0
		if room.unusedBytes > maxReplyBytes {
			// No budget applies here, and a thousand tasks could each read a large result only to leave it out.
			if first := min(firstFrom(t.givenPrerequisites(d), 0), firstFrom(d.Inputs, 0)); first != math.MaxUint64 {
				shown.InputsPageToken = formatID(first)
			}
			if hasMemos {
				shown.MemosPageToken = firstMemoToken
			}
			continue
		}
		t.eachInput(d, 0, func(position string, input *api.Input) bool {
			return addIfRoom(&room, &shown.Inputs, input, &shown.InputsPageToken, position)
		})
		if hasMemos {
			t.eachMemo(d.Id, "", func(memo *api.Memo) bool {
				return addIfRoom(&room, &shown.Memos, memo, &shown.MemosPageToken, memo.Name)
			})
		}
	}
}

// addIfRoom adds an item to a list if there is room, and otherwise sets the list's page token.
func addIfRoom[M proto.Message](room *replyRoom, items *[]M, item M, token *string, position string) bool {
	if !room.reserve(item) {
		*token = position
		return false
	}
	*items = append(*items, item)
	return true
}
