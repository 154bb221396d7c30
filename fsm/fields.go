package fsm

import (
	"time"

	"google.golang.org/protobuf/encoding/protowire"
)

// fields is a message being encoded by hand. Like protobuf, it leaves out zero values.
type fields []byte

func (f fields) number(field protowire.Number, n uint64) fields {
	if n == 0 {
		return f
	}
	return protowire.AppendVarint(protowire.AppendTag(f, field, protowire.VarintType), n)
}

func (f fields) text(field protowire.Number, s string) fields {
	if s == "" {
		return f
	}
	return protowire.AppendString(protowire.AppendTag(f, field, protowire.BytesType), s)
}

func (f fields) message(field protowire.Number, inner fields) fields {
	return protowire.AppendBytes(protowire.AppendTag(f, field, protowire.BytesType), inner)
}

// time adds what showTime gives.
func (f fields) time(field protowire.Number, ms int64) fields {
	if ms == 0 {
		return f
	}
	var space [24]byte
	at := time.UnixMilli(ms)
	return f.message(field, fields(space[:0]).number(1, uint64(at.Unix())).number(2, uint64(at.Nanosecond())))
}
