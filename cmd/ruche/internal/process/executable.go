package process

import (
	"os"
	"os/exec"
	"strings"
)

// Executable returns how others are to run this ruche. A link on the path outlives an upgrade, and its target may not.
// temporary is set if go run made the program, and so will remove it.
func Executable() (path string, temporary bool, err error) {
	self, err := os.Executable()
	if err != nil {
		return "", false, err
	}
	if onPath, err := exec.LookPath("ruche"); err == nil {
		ours, _ := os.Stat(self)
		if found, _ := os.Stat(onPath); os.SameFile(ours, found) {
			return onPath, false, nil
		}
	}
	return self, strings.Contains(self, "go-build"), nil
}
