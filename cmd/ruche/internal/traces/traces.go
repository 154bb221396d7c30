// Package traces holds the one tracer that all the clients of a ruche process share. It makes no spans itself.
package traces

import (
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/api/client/tracing"
)

var tracer client.Tracer

// Start turns tracing on if the OTEL_* variables ask for it. It must be called before any client connects.
func Start(warn func(error)) {
	tracer = tracing.FromEnv(warn)
}

// Tracer returns the process's tracer, or nil if tracing is off.
func Tracer() client.Tracer {
	return tracer
}
