package fsm

import (
	"github.com/ruchehq/ruche/fsm/internal/table"
	"github.com/ruchehq/ruche/internal/store"
)

// maxInlineBody is the largest body that stays in its message. A larger one goes to the archive as it is sent, so that
// a backlog of them takes little memory.
const maxInlineBody = 1 << 10

// storeBody moves a new message's body to a record of its own, if it is large.
func (t *tx) storeBody(message *store.Message) {
	if len(message.Body) > t.rules().maxInlineBody {
		t.bodies.Put(&store.Body{MessageId: message.Id, Swarm: t.swarm, Text: message.Body})
		message.Body, message.BodyBytes = "", uint32(len(message.Body))
	}
}

// bodyOf accepts a nil message.
func (m *machine) bodyOf(message *store.Message) string {
	if message.GetBodyBytes() == 0 {
		return message.GetBody()
	}
	return m.bodies.Get(message.Id).Text
}

func (t *tx) dropBody(message *store.Message) {
	if message.BodyBytes != 0 {
		t.meter.Charge(int(message.BodyBytes) / table.BytesPerUnit)
		t.bodies.Remove(&store.Body{MessageId: message.Id})
	}
}
