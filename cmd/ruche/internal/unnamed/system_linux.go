package unnamed

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// createLinkable fails on some file systems, such as NFS.
func createLinkable(dir string) (*os.File, error) {
	return os.OpenFile(dir, os.O_RDWR|unix.O_TMPFILE, 0o666)
}

func link(file *os.File, path string) error {
	return unix.Linkat(unix.AT_FDCWD, fmt.Sprint("/proc/self/fd/", file.Fd()), unix.AT_FDCWD, path, unix.AT_SYMLINK_FOLLOW)
}
