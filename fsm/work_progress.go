package fsm

import (
	"cmp"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
)

// progress records that the work is advancing. It extends neither the lease nor the attempt.
func (t *tx) progress(req *api.ProgressRequest) (*api.ProgressResponse, *api.Error) {
	if req.DeliveryId == 0 || req.Fence == 0 {
		return nil, refuse.Invalid("Progress needs the deliveryId and the fence that Take returned")
	}
	d, err := t.findWork(req.DeliveryId)
	err = cmp.Or(err, t.checkBody("the checkpoint", req.GetCheckpoint()), t.checkSize("the note", req.Note),
		t.checkMemo(req.Memo), checkAmounts("usage", req.Usage))
	if err != nil {
		return nil, err
	}
	if d.Fence != req.Fence || !t.holdsFence(req.Fence) {
		// If this attempt has saved the memo, this is a repeat, whose usage has been counted.
		if t.savedMemo(d, req.Memo).GetFence() != req.Fence {
			t.noteLateUsage(d, lateUsage{delivery: d.Id, fence: req.Fence, amounts: req.Usage, memo: req.Memo.GetName()})
		}
		return nil, staleFence(req.Fence)
	}
	repeated, err := t.saveMemo(d, req.Memo)
	if err != nil {
		return nil, err
	}
	if !repeated {
		d = t.addUsage(d, req.Usage)
	}
	old := d
	d = copyDelivery(d)
	if req.Memo != nil && !repeated {
		d.Memos++
	}
	d.Note, d.ProgressMs = cmp.Or(req.Note, d.Note), t.root.WallMs
	if req.Checkpoint != nil {
		// The quota's reserve is for finishing work, so a checkpoint that grows may not use it.
		t.addsData = t.addsData || len(req.GetCheckpoint()) > len(d.Checkpoint)
		d.Checkpoint, d.CheckpointAuthor = req.GetCheckpoint(), t.rules().checkpointAuthor(t)
	}
	revision := t.emitDelivery(api.EventType_EVENT_TYPE_WORK_PROGRESSED, t.messages.Get(d.MessageId), d, "")
	t.updateA2AStatus(old, d, revision)
	t.deliveries.Put(d)
	t.recordProgress(d.LeaseId)
	return &api.ProgressResponse{Delivery: t.showDelivery(d)}, nil
}
