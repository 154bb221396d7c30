package coding

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/ruchehq/ruche/cmd/ruche/internal/contexts"
)

const (
	// InstancePrefix begins the instance of every bridge's lease.
	InstancePrefix = "mcp "
	// recordRetention is how long after its start a session can be resumed as the same agent.
	recordRetention = 30 * 24 * time.Hour
	// maxThreads bounds the record of a bridge that many threads share.
	maxThreads = 64
)

// Session is the record of this process's own bridge. If that cannot be written, the bridge still
// works: others then learn from its lease that it is live, which takes them a few seconds.
type Session struct {
	mu     sync.Mutex
	record Record
	folder Folder
	// lock is nil while the record is not on disk.
	lock *os.File
}

// New returns a session that others do not see until [Session.Open].
func New(origin Origin) *Session {
	machine, _ := os.Hostname()
	// A container may give every bridge the same host name and process id.
	instance := fmt.Sprintf("%s%s/%d/%.4s", InstancePrefix, machine, os.Getpid(), strings.ToLower(rand.Text()))
	return &Session{record: Record{Origin: origin, Instance: instance, Started: time.Now(), Live: true}}
}

// Instance is the name for the bridge's leases.
func (s *Session) Instance() string {
	return s.record.Instance
}

// Open puts the session in a folder, unless it is in one already.
func (s *Session) Open(folder Folder) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.folder != "" {
		return
	}
	s.folder, s.record.path = folder, filepath.Join(string(folder), strings.ToLower(rand.Text()))
	folder.Forget(func(r Record) bool { return r.Agent == "" || time.Since(r.Started) > recordRetention })
	s.lock = newLock(s.record.path + lockSuffix)
	s.save()
}

// newLock returns nil if it fails.
func newLock(path string) *os.File {
	if os.MkdirAll(filepath.Dir(path), 0o700) != nil {
		return nil
	}
	file, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil
	}
	if syscall.Flock(int(file.Fd()), syscall.LOCK_EX) != nil {
		file.Close()
		return nil
	}
	return file
}

func (s *Session) save() {
	if s.lock != nil {
		_ = contexts.WriteJSON(s.record.path+recordSuffix, s.record)
	}
}

// Close leaves the record of a session that had an agent, so that its successor knows that it has ended.
func (s *Session) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.lock == nil {
		return
	}
	if s.record.Agent == "" {
		s.record.remove()
	}
	s.lock.Close()
	s.lock = nil
}

// CalledBy notes the thread that a tool call came from, if the client names one.
func (s *Session) CalledBy(thread string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	threads := s.record.Threads
	if thread == "" || slices.Contains(threads, thread) {
		return
	}
	threads = threads[max(0, len(threads)-maxThreads+1):]
	s.record.Threads = append(slices.Clone(threads), thread)
	s.save()
}

// ActsAs notes that the bridge has an agent's lease, and drops the records of those that had it before.
func (s *Session) ActsAs(swarm Swarm, agent string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.record.Swarm, s.record.Agent = swarm, agent
	s.save()
	s.folder.Forget(func(r Record) bool { return r.Swarm == swarm && r.Agent == agent })
}

// IsLive reports whether the bridge with this instance still serves a session. known is false if it left no record here.
func (s *Session) IsLive(instance string) (live, known bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range s.others() {
		if r.Instance == instance {
			return r.Live, true
		}
	}
	return false, false
}

// others returns the records of the other bridges. One that this bridge replaces counts as ended:
// Codex can start a new server for a thread and leave the old one running.
func (s *Session) others() []Record {
	own := s.record
	others := matching(s.folder.Records(), func(r Record) bool { return r.Instance != own.Instance })
	for i, r := range others {
		if r.Host == own.Host && sharesThread(r, own) && r.Started.Before(own.Started) {
			others[i].Live = false
		}
	}
	return others
}

func sharesThread(a, b Record) bool {
	return slices.ContainsFunc(a.Threads, func(thread string) bool { return slices.Contains(b.Threads, thread) })
}
