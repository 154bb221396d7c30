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

// defaultPatience is how long a caller has to send a request, to take a reply, or to show a token on a stream.
const defaultPatience = 30 * time.Second

// stallChecks is how often, within its patience, a node looks at a write that is not getting on.
const stallChecks = 6

// connKey finds a request's connection in its context.
type connKey struct{}

// capped keeps a port's connections to a share of the process's files, so that
// Raft and the disk never run out. Past it, callers wait to be accepted.
func capped(listener net.Listener, eighths uint64) net.Listener {
	var files syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files) != nil {
		return listener
	}
	return netutil.LimitListener(listener, int(min(files.Cur, 1<<20)*eighths/8))
}

// bounded ends a request that does not arrive, or whose reply is not taken. A
// handler that goes on after it has read its request lifts the read deadline.
//
// A client's unread reply is given less time while others wait for the memory that it holds.
// A member's is not, since a member stops reading only for its own clients. A backup holds none of that memory.
func (r *router) bounded(next http.Handler, clients bool) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		// Setting a deadline fails only if the caller has gone.
		control := http.NewResponseController(w)
		_ = control.SetReadDeadline(time.Now().Add(r.patience))
		watched := &watchedWriter{ResponseWriter: w, interval: r.patience / stallChecks}
		yields := clients && req.URL.Path != wire.BackupPath
		givenUp := false
		check, finish := untilFinished(func() {
			if !watched.writing.Load() {
				return
			}
			switch stalls := watched.stalls.Add(1); {
			case givenUp:
				// HTTP/2 cannot end one stream while the whole connection is stuck.
				_ = req.Context().Value(connKey{}).(net.Conn).Close()
				return
			case stalls >= stallChecks, yields && r.isContended():
				givenUp = true
				_ = control.SetWriteDeadline(time.Now())
			}
			watched.timer.Reset(watched.interval)
		})
		watched.timer = time.AfterFunc(time.Hour, check)
		watched.timer.Stop()
		next.ServeHTTP(watched, req)
		finish()
		// The server has yet to send what is buffered.
		_ = control.SetWriteDeadline(time.Now().Add(r.patience))
	})
}

// untilFinished guards an act on a response, which must not come after its handler has returned.
func untilFinished(act func()) (guarded, finish func()) {
	var mu sync.Mutex
	guarded = func() {
		mu.Lock()
		defer mu.Unlock()
		act()
	}
	return guarded, func() {
		mu.Lock()
		defer mu.Unlock()
		act = func() {}
	}
}

// watchedWriter runs its timer during each write. A deadline would end a stream that is only quiet.
type watchedWriter struct {
	http.ResponseWriter
	interval time.Duration
	timer    *time.Timer
	// stalls counts how often the timer has fired during this write.
	stalls atomic.Int32
	// writing is there because the timer sets itself again, and so can fire after the write has ended.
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

// whileKnown lets a stream stay open for as long as its token works. A member's needs none.
func (r *router) whileKnown(member bool, next http.Handler) http.Handler {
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
			for sleep.For(ctx, r.patience) {
				if !r.node.Knows(credential) {
					hangUp()
				}
			}
		}(credentialOf(req.Header))
		next.ServeHTTP(w, req)
	})
}
