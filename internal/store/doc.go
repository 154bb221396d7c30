// Package store holds the messages that Ruche writes to disk: log entries and
// snapshot records. They are generated from api/ruche/store/v1.
package store

// Format is the latest version of log entries, snapshots and data folders. This build reads every earlier one.
const Format = 2

// Level is the highest feature level that this build has. A change to what any
// log entry does needs a new level, and takes effect only once a cluster is raised to it.
const Level = 2

// FormatAt returns the format that a cluster writes at a feature level. Until its level
// is raised, it keeps to the format that the builds of that level can read.
func FormatAt(level uint32) uint32 {
	if level < 2 {
		return 1
	}
	return Format
}

// CanRead reports whether this build knows a format.
func CanRead(format uint32) bool {
	return 1 <= format && format <= Format
}
