package bridge

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/ruchehq/ruche/api"
)

type loss struct {
	*api.Loss
	reported bool
}

func (t *toolCall) recordLosses(header *api.Header) {
	for _, lost := range header.GetLost() {
		// A replay repeats the losses of its first reply, which may be a day old.
		old := header.Replayed && !t.heldFence(lost.Fence)
		if !old && !slices.ContainsFunc(t.losses, func(l *loss) bool { return l.Fence == lost.Fence }) {
			t.losses, t.lossesPending = append(t.losses, &loss{Loss: lost}), true
		}
	}
}

func (t *toolCall) heldFence(fence uint64) bool {
	return slices.ContainsFunc(t.holdings, func(h *api.Holding) bool { return h.Fence == fence })
}

// acknowledgeLosses sends a command that changes nothing, since reads and renewals repeat a loss until a command has reported it.
func (t *toolCall) acknowledgeLosses() {
	if t.lossesPending {
		err := t.acknowledge()
		t.lossesPending = err != nil
	}
}

// pruneLosses drops old losses, and the names of fences that ended without a loss.
func (t *toolCall) pruneLosses() {
	t.losses = slices.DeleteFunc(t.losses, func(l *loss) bool {
		return l.reported && !t.lossesPending && time.Since(l.Time.AsTime()) > lossRetention
	})
	maps.DeleteFunc(t.names, func(fence uint64, _ string) bool {
		return fence < t.renewedAt && !slices.ContainsFunc(t.losses, func(l *loss) bool { return l.Fence == fence }) && !t.heldFence(fence)
	})
}

func (t *toolCall) lossLine(l *loss) string {
	what := t.names[l.Fence]
	if what == "" && l.DeliveryId == 0 {
		what = "your claim on " + pathOf(l.Resource) + " and any paths claimed with it"
	} else if what == "" {
		what = t.nameTask(l.DeliveryId)
		t.names[l.Fence] = what
	}
	return fmt.Sprintf("%s, at %s (%s), by %s: %s", clip(what, itemBytes), l.Time.AsTime().Local().Format("15:04"), ago(l.Time),
		l.Actor, quoted(l.Cause, 2*previewBytes))
}

// nameTask names a task that an earlier bridge held. A task's delivery has the id after its message's.
func (t *toolCall) nameTask(delivery uint64) string {
	if t.c != nil {
		if m, err := t.find(delivery - 1); err == nil && m.delivery.Id == delivery {
			return taskName(m.Id, m.Subject)
		}
	}
	return "a task"
}

func (t *toolCall) reportLosses(out *reply) {
	untold := slices.DeleteFunc(slices.Clone(t.losses), func(l *loss) bool { return l.reported })
	for i, l := range untold {
		if i == maxNotifications {
			out.line("LOST: %d more; see: list what=lost", len(untold)-i)
		} else if i < maxNotifications {
			out.line("LOST: %s. Stop that work, unless you get it again.", t.lossLine(l))
		}
		l.reported = true
	}
}
