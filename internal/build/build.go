// Package build says which build of Ruche is running. It imports nothing else of Ruche.
package build

import "runtime/debug"

// version is set by the linker, in packaging/dist.sh.
var version string

// Version returns the version of a release build, or else the module's, which "go install" records.
func Version() string {
	if version != "" {
		return version
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(unknown)"
}
