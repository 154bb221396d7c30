package fsm

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/wire"
)

const (
	// contentVersion is the first byte of every content hash. Receipts outlive upgrades, so any change to the canonical
	// form needs a new version.
	contentVersion = 1
	contentBytes   = 16
)

// hashRequest refuses what the schema does not allow, and hashes the request, so that a retry can be told from a different
// request. Protobuf's own encoding is not canonical, so it builds a canonical form from the fields. It leaves out meta,
// wait and trace context, which differ when a caller restarts and retries.
//
// needs names a field of the request that feature level 1 lacks, if there is one.
func hashRequest(operation string, message request) (content []byte, needs string, err *api.Error) {
	w := hasher{form: make([]byte, 0, 512)}
	w.text(operation)
	w.message(message.ProtoReflect(), true)
	if w.err != nil {
		return nil, "", w.err
	}
	sum := sha256.Sum256(w.form)
	sum[0] = contentVersion
	return sum[:contentBytes], w.needs, nil
}

type hasher struct {
	form  []byte
	needs string
	err   *api.Error
}

func (w *hasher) number(n uint64) {
	w.form = binary.AppendUvarint(w.form, n)
}

func (w *hasher) text(s string) {
	w.number(uint64(len(s)))
	w.form = append(w.form, s...)
}

func (w *hasher) message(m protoreflect.Message, top bool) {
	if len(m.GetUnknown()) > 0 {
		w.err = refuse.Invalid("%s has a field that this cluster does not know; check the request against Describe",
			m.Descriptor().Name())
	}
	// A test checks that fields are declared in the order of their numbers.
	fields := m.Descriptor().Fields()
	for i := 0; i < fields.Len() && w.err == nil; i++ {
		field := fields.Get(i)
		if !m.Has(field) {
			continue
		}
		if level2Fields[field.FullName()] {
			w.needs = field.JSONName()
		}
		start := len(w.form)
		w.field(field, m.Get(field))
		if top && (field.Name() == "meta" || field.Name() == "wait") {
			w.form = w.form[:start]
		}
	}
	w.number(0)
}

func (w *hasher) field(field protoreflect.FieldDescriptor, value protoreflect.Value) {
	if field.IsMap() {
		w.entries(field, value.Map())
		return
	}
	w.number(uint64(field.Number()))
	if !field.IsList() {
		w.value(field, value)
		return
	}
	list := value.List()
	w.number(uint64(list.Len()))
	for i := 0; i < list.Len() && w.err == nil; i++ {
		w.value(field, list.Get(i))
	}
}

// entries hashes a map whose keys are strings, in the order of its keys.
func (w *hasher) entries(field protoreflect.FieldDescriptor, entries protoreflect.Map) {
	values := map[string]protoreflect.Value{}
	entries.Range(func(key protoreflect.MapKey, value protoreflect.Value) bool {
		if field.FullName() != "ruche.v1.SendRequest.headers" || !wire.IsTraceHeader(key.String()) {
			values[key.String()] = value
		}
		return true
	})
	if len(values) == 0 {
		return
	}
	w.number(uint64(field.Number()))
	w.number(uint64(len(values)))
	for _, key := range sortedNames(values) {
		w.text(key)
		w.value(field.MapValue(), values[key])
	}
}

func (w *hasher) value(field protoreflect.FieldDescriptor, value protoreflect.Value) {
	switch field.Kind() {
	case protoreflect.StringKind:
		w.text(value.String())
	case protoreflect.BytesKind:
		w.number(uint64(len(value.Bytes())))
		w.form = append(w.form, value.Bytes()...)
	case protoreflect.Uint32Kind, protoreflect.Uint64Kind:
		w.number(value.Uint())
	case protoreflect.Int32Kind, protoreflect.Int64Kind:
		w.number(uint64(value.Int()))
	case protoreflect.BoolKind:
		// A plain bool is only present when it is true.
		if field.HasPresence() {
			w.number(uint64(countTrue(value.Bool())))
		}
	case protoreflect.EnumKind:
		known := field.Enum().Values().ByNumber(value.Enum())
		if known == nil {
			w.err = refuse.Invalid("%s has no value %d", field.JSONName(), value.Enum())
		} else if level2Fields[known.FullName()] {
			w.needs = string(known.Name())
		}
		w.number(uint64(value.Enum()))
	case protoreflect.MessageKind:
		if duration, ok := value.Message().Interface().(*durationpb.Duration); ok && (!duration.IsValid() || duration.AsDuration() < 0) {
			w.err = refuse.Invalid("%s is negative or not a duration", field.JSONName())
		}
		w.message(value.Message(), false)
	default:
		panic(fmt.Sprintf("fsm: no canonical form for %s", field.FullName()))
	}
}
