package fsm

import (
	"encoding/binary"
	"strings"

	"github.com/ruchehq/ruche/fsm/internal/table"
	"github.com/ruchehq/ruche/internal/archive"
	"github.com/ruchehq/ruche/internal/store"
)

// keyTable is the table of keys. Keys are written in random order, so each entry is stored as one string:
// the garbage collector then has one object to mark, not six.
type keyTable struct {
	rows *table.Strings
}

// A row is the table key, which is the swarm and the key joined, and then these numbers: the revision, the time, and
// the lengths of the swarm and the author. The author and the value follow.
const rowNumbersBytes = 8 + 8 + 4 + 4

func encodeEntry(e *store.Entry) (tableKey, row string) {
	numbers := make([]byte, 0, rowNumbersBytes)
	numbers = binary.BigEndian.AppendUint64(numbers, e.Revision)
	numbers = binary.BigEndian.AppendUint64(numbers, uint64(e.UpdatedMs))
	numbers = binary.BigEndian.AppendUint32(numbers, uint32(len(e.Swarm)))
	numbers = binary.BigEndian.AppendUint32(numbers, uint32(len(e.Author)))
	row = strings.Join([]string{e.Swarm, separator, e.Key, string(numbers), e.Author, e.Value}, "")
	return row[:len(e.Swarm)+len(separator)+len(e.Key)], row
}

// decodeEntry returns nil for an empty row. The entry's strings point into its arguments.
func decodeEntry(tableKey, row string) *store.Entry {
	if row == "" {
		return nil
	}
	numbers, texts := []byte(row[len(tableKey):][:rowNumbersBytes]), row[len(tableKey)+rowNumbersBytes:]
	swarm, author := int(binary.BigEndian.Uint32(numbers[16:])), binary.BigEndian.Uint32(numbers[20:])
	return &store.Entry{
		Swarm: tableKey[:swarm], Key: tableKey[swarm+len(separator):], Author: texts[:author], Value: texts[author:],
		Revision: binary.BigEndian.Uint64(numbers), UpdatedMs: int64(binary.BigEndian.Uint64(numbers[8:])),
	}
}

func (t keyTable) Get(tableKey string) *store.Entry {
	return decodeEntry(tableKey, t.rows.Get(tableKey))
}

func (t keyTable) Put(e *store.Entry) {
	t.rows.Put(encodeEntry(e))
}

func (t keyTable) Remove(e *store.Entry) {
	t.rows.Put(join(e.Swarm, e.Key), "")
}

func (t keyTable) Ascend(from string, visit func(*store.Entry) bool) {
	t.rows.Ascend(from, func(tableKey, row string) bool { return visit(decodeEntry(tableKey, row)) })
}

func (t keyTable) OnChange(hook table.Hook[store.Entry]) {
	t.rows.OnChange(func(tableKey, old, next string) { hook(decodeEntry(tableKey, old), decodeEntry(tableKey, next)) })
}

func (t keyTable) section() section {
	return section{
		view: func(*archive.View) view {
			rows := t.rows.Snapshot()
			return view{live: func(yield func([]byte) bool) {
				var buffer []byte
				rows(func(tableKey, row string) bool {
					buffer = table.AppendRecord(buffer[:0], decodeEntry(tableKey, row))
					return yield(buffer)
				})
			}}
		},
		load: loadWith(func(e *store.Entry) { t.rows.Load(encodeEntry(e)) }),
	}
}
