package transport

import "google.golang.org/protobuf/encoding/protowire"

// The numbers of meta in every request, and of two fields in it.
const (
	metaField  = 1
	epochField = 4
	swarmField = 7
)

// peekMeta finds the swarm and the epoch that an encoded request names, without the cost of decoding it.
// What it returns for a malformed request does not matter, since fsm.Prepare refuses that.
func peekMeta(payload []byte) (swarm string, epoch uint64) {
	eachField(payload, func(number protowire.Number, value []byte) {
		if number != metaField {
			return
		}
		// A request may have several, which protobuf merges.
		meta, _ := protowire.ConsumeBytes(value)
		eachField(meta, func(number protowire.Number, value []byte) {
			switch number {
			case swarmField:
				swarm, _ = protowire.ConsumeString(value)
			case epochField:
				epoch, _ = protowire.ConsumeVarint(value)
			}
		})
	})
	return swarm, epoch
}

func eachField(message []byte, visit func(number protowire.Number, value []byte)) {
	for len(message) > 0 {
		number, kind, tagBytes := protowire.ConsumeTag(message)
		if tagBytes < 0 {
			return
		}
		message = message[tagBytes:]
		valueBytes := protowire.ConsumeFieldValue(number, kind, message)
		if valueBytes < 0 {
			return
		}
		visit(number, message[:valueBytes])
		message = message[valueBytes:]
	}
}
