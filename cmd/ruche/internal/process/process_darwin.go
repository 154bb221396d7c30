package process

import (
	"encoding/binary"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// zombie is SZOMB in sys/proc.h.
const zombie = 5

func inspect(pid int) (start uint64, parent int, err error) {
	info, err := unix.SysctlKinfoProc("kern.proc.pid", pid)
	if err != nil {
		return 0, 0, err
	}
	if info.Proc.P_stat == zombie {
		return 0, 0, os.ErrProcessDone
	}
	return uint64(info.Proc.P_starttime.Nano()), int(info.Eproc.Ppid), nil
}

// Args returns the process's command line, or nil if that cannot be read.
func (id ID) Args() []string {
	// The data is a count, the executable's path, the arguments, and then the environment.
	data, err := unix.SysctlRaw("kern.procargs2", id.PID)
	if err != nil || len(data) < 4 {
		return nil
	}
	count := int(binary.NativeEndian.Uint32(data))
	texts := strings.FieldsFunc(string(data[4:]), func(r rune) bool { return r == 0 })
	if len(texts) <= count {
		return nil
	}
	return texts[1 : 1+count]
}
