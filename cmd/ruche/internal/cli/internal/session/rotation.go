package session

import (
	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cmd/ruche/internal/contexts"
)

// onNewCA runs when a verb's client has learned that the CA which it was given has been replaced.
func (s *Session) onNewCA(_ []byte, rotations []*api.CARotation) {
	if s.CA != "" {
		s.Notes.Line("warning: the cluster has replaced the CA in %s; copy ca.pem from a node's folder over that file", s.CA)
	}
	s.SaveRotations(rotations)
}

// SaveRotations has the saved context trust the successor of a CA that has been replaced. A read-only context must not fail
// the command, so a failure is only a warning.
func (s *Session) SaveRotations(rotations []*api.CARotation) {
	path, err := s.ContextPath()
	if err != nil {
		return
	}
	if err := contexts.SaveRotations(path, rotations); err != nil {
		s.Notes.Line("warning: the cluster has a new CA, and the saved context still trusts the old one: %v", err)
	}
}
