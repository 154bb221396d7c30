package process

import (
	"os"

	"github.com/prometheus/procfs"
)

func inspect(pid int) (start uint64, parent int, err error) {
	p, err := procfs.NewProc(pid)
	if err != nil {
		return 0, 0, err
	}
	stat, err := p.Stat()
	if stat.State == "Z" {
		return 0, 0, os.ErrProcessDone
	}
	return stat.Starttime, stat.PPID, err
}

// Args returns the process's command line, or nil if that cannot be read.
func (id ID) Args() []string {
	p, err := procfs.NewProc(id.PID)
	if err != nil {
		return nil
	}
	args, _ := p.CmdLine()
	return args
}
