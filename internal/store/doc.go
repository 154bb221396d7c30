// Package store holds the messages that Ruche writes to disk: log entries and
// snapshot records. They are generated from api/ruche/store/v1.
package store

// Format is the version of log entries, snapshots and data folders that this build writes.
const Format = 1

// Level is the highest feature level that this build has. A change to what any
// log entry does raises it, and waits for a cluster to reach it.
const Level = 1
