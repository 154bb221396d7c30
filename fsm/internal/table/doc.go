// Package table is the state machine's storage engine: ordered tables with indexes, undo and a cost meter.
// It knows nothing of Ruche's rules or record types. It has no clock, randomness, goroutine or I/O, and nothing
// in it is safe for concurrent use, except that a snapshot may be read while its table changes.
//
//   - A [Table] holds records in key order. A [Strings] table holds records that the caller has encoded as strings.
//   - Hooks see every change, including those of a rollback and a restore. An [Index] and a [UniqueIndex] are kept up
//     to date by hooks, so they are never saved and need no undo.
//   - A table can keep some of its records in the archive, such as those that have finished. Where a record is depends
//     only on what it holds. A tiered [Index], a [Lookup] and a [Tally] keep what is derived from such records there too.
//   - An [UndoLog] commits or rolls back the changes to all the tables that share it.
//   - A [Meter] counts the cost of reads and writes, and aborts work that passes its budget.
//
// Callers have three duties:
//
//   - Never modify a record that is in a table. Put a modified copy. Snapshots and undo rely on this.
//   - Never change a table while iterating over it, or over one of its indexes.
//   - Never charge the meter from a hook. A charge can abort, which would leave the change half made.
//
// The costs decide the results of commands, so changing what a method charges needs a new feature level.
// A cost never depends on how a record is stored, since that may differ between replicas.
package table
