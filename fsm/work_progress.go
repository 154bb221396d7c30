package fsm

import (
	"cmp"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
)

// progress extends neither the lease nor the attempt: it only shows that the work is moving.
func (t *tx) progress(req *api.ProgressRequest) (*api.ProgressResponse, *api.Error) {
	if req.DeliveryId == 0 || req.Fence == 0 {
		return nil, refuse.Invalid("Progress needs the deliveryId and the fence that Take returned")
	}
	d, err := t.findWork(req.DeliveryId)
	if err = firstOf(err, t.checkBody("the checkpoint", req.GetCheckpoint()), t.checkSize("the note", req.Note)); err != nil {
		return nil, err
	}
	if d.Fence != req.Fence || !t.holdsFence(req.Fence) {
		return nil, staleFence(req.Fence)
	}
	d = copyDelivery(d)
	d.Note, d.ProgressMs = cmp.Or(req.Note, d.Note), t.root.WallMs
	if req.Checkpoint != nil {
		// The reserve is for finishing, which checkpoints must not crowd out.
		t.addsData = t.addsData || len(req.GetCheckpoint()) > len(d.Checkpoint)
		d.Checkpoint, d.CheckpointAuthor = req.GetCheckpoint(), t.rules().checkpointAuthor(t)
	}
	t.emitDelivery(api.EventType_EVENT_TYPE_WORK_PROGRESSED, t.messages.Get(d.MessageId), d, "")
	t.deliveries.Put(d)
	t.noteProgress(d.LeaseId)
	return &api.ProgressResponse{Delivery: t.showDelivery(d)}, nil
}
