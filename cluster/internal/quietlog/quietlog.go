package cluster

import (
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
)

// A message is logged at most quietBurst times in each quietSpan. The rest are for debugging.
const (
	quietBurst = 3
	quietSpan  = 5 * time.Minute
)

// quietLogger keeps a dead peer, or a lost quorum, from flooding the log.
type quietLogger struct {
	hclog.Logger

	mu     sync.Mutex
	since  time.Time
	counts map[string]int
}

func quiet(log hclog.Logger) hclog.Logger {
	return &quietLogger{Logger: log}
}

func (l *quietLogger) Info(message string, args ...any) {
	l.Log(l.level(hclog.Info, message), message, args...)
}
func (l *quietLogger) Warn(message string, args ...any) {
	l.Log(l.level(hclog.Warn, message), message, args...)
}

func (l *quietLogger) Error(message string, args ...any) {
	l.Log(l.level(hclog.Error, message), message, args...)
}

func (l *quietLogger) level(asked hclog.Level, message string) hclog.Level {
	switch message {
	case "failed to heartbeat to", "failed to appendEntries to", "failed to make requestVote RPC", "failed to contact",
		"failed to decode incoming command", "failed to flush response":
		// peers.note says it once.
		return hclog.Debug
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if time.Since(l.since) > quietSpan {
		l.since, l.counts = time.Now(), map[string]int{}
	}
	if l.counts[message]++; l.counts[message] > quietBurst {
		return hclog.Debug
	}
	return asked
}
