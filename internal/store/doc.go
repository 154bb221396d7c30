// Package store holds the messages that Ruche writes to disk: log entries and
// snapshot records. They are generated from api/ruche/store/v1.
package store

// Format is the version of log entries, snapshots and data folders that this build writes.
const Format = 1
