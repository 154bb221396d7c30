package fsm

import (
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/internal/store"
)

func TestAnEncodedEntryKeepsEveryField(t *testing.T) {
	e := &store.Entry{Swarm: "s", Key: "a/é", Value: "v\x00", Revision: 1 << 52, Author: "bob", UpdatedMs: -5}
	for i, all := 0, e.ProtoReflect().Descriptor().Fields(); i < all.Len(); i++ {
		if !e.ProtoReflect().Has(all.Get(i)) {
			t.Errorf("encodeEntry and this test must learn of %s", all.Get(i).Name())
		}
	}
	for _, e := range []*store.Entry{e, {}} {
		if tableKey, row := encodeEntry(e); tableKey != join(e.Swarm, e.Key) || !proto.Equal(decodeEntry(tableKey, row), e) {
			t.Errorf("%v comes back as %v", e, decodeEntry(tableKey, row))
		}
	}
}
