//go:build !linux && !darwin

package process

import "errors"

func inspect(int) (start uint64, parent int, err error) {
	return 0, 0, errors.ErrUnsupported
}

// Args returns nil, since this system's command lines cannot be read.
func (ID) Args() []string { return nil }
