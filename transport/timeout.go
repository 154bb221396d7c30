package transport

import (
	"context"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/net/netutil"

	"github.com/ruchehq/ruche/internal/sleep"
	"github.com/ruchehq/ruche/internal/wire"
)

const defaultCallerTimeout = 30 * time.Second

// stallChecks is how often, within the caller timeout, a node checks a write that is making no progress.
const stallChecks = 6

// connKey finds a request's connection in its context.
type connKey struct{}

// limitConnections limits a port to so many eighths of the process's file descriptors, so that Raft and
// the disk never run out. Past the limit, callers wait to be accepted.
func limitConnections(listener net.Listener, eighths uint64) net.Listener {
	var files syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files) != nil {
		return listener
	}
	return netutil.LimitListener(listener, int(min(files.Cur, 1<<20)*eighths/8))
}

// withTimeouts ends a request that does not arrive in time, or whose reply is not read. A handler that goes on
// after it has read its request must clear the read deadline.
//
// A client's unread reply gets less time while other calls wait for the memory that it holds. A member's does not,
// because a member stops reading only for its own clients. Nor does a backup, which holds none of that memory.
func (r *router) withTimeouts(next http.Handler, clients bool) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		// Setting a deadline fails only if the caller has gone.
		control := http.NewResponseController(w)
		_ = control.SetReadDeadline(time.Now().Add(r.callerTimeout))
		watched := &watchedWriter{ResponseWriter: w, interval: r.callerTimeout / stallChecks}
		mayCutShort := clients && req.URL.Path != wire.BackupPath
		aborted := false
		check, finish := untilFinished(func() {
			if !watched.writing.Load() {
				return
			}
			stalls := watched.stalls.Add(1)
			switch {
			case aborted:
				// HTTP/2 cannot end one stream while the whole connection is stuck.
				_ = req.Context().Value(connKey{}).(net.Conn).Close()
				return
			case stalls >= stallChecks, mayCutShort && r.isContended():
				aborted = true
				_ = control.SetWriteDeadline(time.Now())
			}
			watched.timer.Reset(watched.interval)
		})
		watched.timer = time.AfterFunc(time.Hour, check)
		watched.timer.Stop()
		next.ServeHTTP(watched, req)
		finish()
		// The server has yet to send what is buffered.
		_ = control.SetWriteDeadline(time.Now().Add(r.callerTimeout))
	})
}

// untilFinished wraps an action on a response, which must not run after its handler has returned.
// After finish, guarded does nothing.
func untilFinished(action func()) (guarded, finish func()) {
	var mu sync.Mutex
	guarded = func() {
		mu.Lock()
		defer mu.Unlock()
		action()
	}
	return guarded, func() {
		mu.Lock()
		defer mu.Unlock()
		action = func() {}
	}
}

// watchedWriter runs its timer only during a write. A write deadline would also end a stream that is merely idle.
type watchedWriter struct {
	http.ResponseWriter
	interval time.Duration
	timer    *time.Timer
	// stalls counts how often the timer has fired during this write.
	stalls atomic.Int32
	// writing is needed because the timer resets itself, and so can fire after the write has ended.
	writing atomic.Bool
}

func (w *watchedWriter) watch() {
	w.stalls.Store(0)
	w.writing.Store(true)
	w.timer.Reset(w.interval)
}

func (w *watchedWriter) unwatch() {
	w.writing.Store(false)
	w.timer.Stop()
}

// Write goes in pieces, so that a slow link is not taken for a stuck one.
func (w *watchedWriter) Write(p []byte) (written int, err error) {
	const pieceBytes = 64 << 10
	defer w.unwatch()
	for n := 0; written < len(p) && err == nil; written += n {
		w.watch()
		n, err = w.ResponseWriter.Write(p[written:min(written+pieceBytes, len(p))])
	}
	return written, err
}

func (w *watchedWriter) Flush() {
	defer w.unwatch()
	w.watch()
	// A failure shows at the next write.
	_ = http.NewResponseController(w.ResponseWriter).Flush()
}

func (w *watchedWriter) Unwrap() http.ResponseWriter {
	return w.ResponseWriter
}

// withTokenCheck closes a client's stream once its token no longer works. A member's stream needs no token.
func (r *router) withTokenCheck(member bool, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		control := http.NewResponseController(w)
		_ = control.SetReadDeadline(time.Time{})
		if member {
			next.ServeHTTP(w, req)
			return
		}
		ctx, cancel := context.WithCancel(req.Context())
		defer cancel()
		hangUp, finish := untilFinished(func() { _ = control.SetReadDeadline(time.Now()) })
		defer finish()
		go func(credential []byte) {
			for sleep.For(ctx, r.callerTimeout) {
				if !r.node.Knows(credential) {
					hangUp()
				}
			}
		}(credentialOf(req.Header))
		next.ServeHTTP(w, req)
	})
}
