package rig

import (
	"os"
	"path/filepath"
	"strings"
)

// onDisk runs commands in which $image and $disk are the node's.
func (n *Node) onDisk(commands string) error {
	quote := func(path string) string { return "'" + strings.ReplaceAll(path, "'", `'\''`) + "'" }
	return script("image=%s disk=%s; %s", quote(filepath.Join(n.home, "image")), quote(n.mountPoint()), commands)
}

// mount turns off ext4's periodic commits, so that only fsync makes data durable.
const mount = `mount -o loop,commit=300,noauto_da_alloc "$image" "$disk"`

func (n *Node) makeDisk() error {
	if err := os.MkdirAll(n.mountPoint(), 0o700); err != nil || !n.rig.Disks {
		return err
	}
	return n.onDisk(`truncate -s 512M "$image"; mkfs.ext4 -q -m 0 -b 4096 -E lazy_journal_init "$image"; ` + mount)
}

func (n *Node) dropDisk() error {
	if !n.rig.Disks {
		return nil
	}
	return n.onDisk(`umount -l "$disk"; rm "$image"`)
}

// RestorePower brings the file system back after CutPower. The node must not be running.
func (n *Node) RestorePower() error {
	// A relay may be reading a key just then.
	return n.onDisk(`for try in 1 2 3 4 5; do umount "$disk" && break; sleep 0.1; done; ` + mount)
}

// FillDisk leaves no room, until undo.
func (n *Node) FillDisk() (undo func() error, err error) {
	// Without the sync, a later power cut would bring the junk back.
	undo = func() error { return n.onDisk(`rm -f "$disk/junk"; sync "$disk"`) }
	return undo, n.onDisk(`fallocate -l 1G "$disk/junk" 2>/dev/null || true`)
}

// FreezeDisk makes every write hang, until undo.
func (n *Node) FreezeDisk() (undo func() error, err error) {
	return func() error { return n.onDisk(`fsfreeze -u "$disk"`) }, n.onDisk(`fsfreeze -f "$disk"`)
}
