package fsm

import (
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/ruchehq/ruche/internal/store"
)

// filled gives every field of a record a value of its own, so that two which are swapped show too.
func filled[M proto.Message](t *testing.T, record M) M {
	fields := record.ProtoReflect().Descriptor().Fields()
	for i := range fields.Len() {
		field := fields.Get(i)
		var data []byte
		switch field.Kind() {
		case protoreflect.StringKind, protoreflect.BytesKind:
			data = protowire.AppendString(protowire.AppendTag(nil, field.Number(), protowire.BytesType), string(field.Name()))
		case protoreflect.MessageKind:
			data = protowire.AppendBytes(protowire.AppendTag(nil, field.Number(), protowire.BytesType), nil)
		default:
			data = protowire.AppendVarint(protowire.AppendTag(nil, field.Number(), protowire.VarintType), uint64(i+1))
		}
		if err := (proto.UnmarshalOptions{Merge: true}).Unmarshal(data, record); err != nil || !record.ProtoReflect().Has(field) {
			t.Fatalf("cannot fill %s: %v", field.FullName(), err)
		}
	}
	return record
}

func TestCopiesHoldEveryField(t *testing.T) {
	if message := filled(t, &store.Message{}); !proto.Equal(copyMessage(message), message) {
		t.Errorf("%v was copied as %v", message, copyMessage(message))
	}
	if d := filled(t, &store.Delivery{}); !proto.Equal(copyDelivery(d), d) {
		t.Errorf("%v was copied as %v", d, copyDelivery(d))
	}
	if throttle := filled(t, &store.Throttle{}); !proto.Equal(copyThrottle(throttle), throttle) {
		t.Errorf("%v was copied as %v", throttle, copyThrottle(throttle))
	}
}

// A snapshot, or the undo log, may still hold the original.
func TestCopyOfADeliverySharesNothingThatChanges(t *testing.T) {
	d := &store.Delivery{StampsMs: []int64{1}, History: make([]*store.Attempt, 0, 1)}
	next := copyDelivery(d)
	next.StampsMs[0], next.History = 2, append(next.History, &store.Attempt{})
	if d.StampsMs[0] != 1 || d.History[:1][0] != nil {
		t.Error("changing the copy changed the original")
	}
}
