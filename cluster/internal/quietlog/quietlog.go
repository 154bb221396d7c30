// Package quietlog limits how often a message is logged, so that a dead peer or a lost quorum does not flood the log.
// It drops nothing: what is over the limit is logged at debug level.
package quietlog

import (
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
)

// A message is logged at most burst times in each window.
const (
	burst  = 3
	window = 5 * time.Minute
)

type logger struct {
	hclog.Logger

	mu     sync.Mutex
	since  time.Time
	counts map[string]int
}

// New returns a logger that writes to log within the limit.
func New(log hclog.Logger) hclog.Logger {
	return &logger{Logger: log}
}

func (l *logger) Info(message string, args ...any) {
	l.Log(l.level(hclog.Info, message), message, args...)
}

func (l *logger) Warn(message string, args ...any) {
	l.Log(l.level(hclog.Warn, message), message, args...)
}

func (l *logger) Error(message string, args ...any) {
	l.Log(l.level(hclog.Error, message), message, args...)
}

func (l *logger) level(asked hclog.Level, message string) hclog.Level {
	switch message {
	case "failed to heartbeat to", "failed to appendEntries to", "failed to make requestVote RPC", "failed to contact",
		"failed to decode incoming command", "failed to flush response":
		// Raft repeats these for as long as a node is down. Package raftnet reports that once.
		return hclog.Debug
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if time.Since(l.since) > window {
		l.since, l.counts = time.Now(), map[string]int{}
	}
	l.counts[message]++
	if l.counts[message] > burst {
		return hclog.Debug
	}
	return asked
}
