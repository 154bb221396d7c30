//go:build system && linux

package packaging

import (
	"path/filepath"
	"strings"
	"testing"
)

func TestGoInstallBuildsATaggedVersion(t *testing.T) {
	t.Parallel()
	need(t, "git")
	dependOnSources(t)
	const version = "v0.9.8"
	origin, home := t.TempDir(), t.TempDir()

	// A repository of its own, to hold uncommitted changes and a tag.
	git := in("..", "GIT_DIR="+origin, "GIT_WORK_TREE=.", "GIT_INDEX_FILE="+filepath.Join(origin, "index"), "GIT_CONFIG_GLOBAL=/dev/null")
	git.run(t, "git", "init")
	git.run(t, "git", "add", "--all")
	git.run(t, "git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "--message", version)
	git.run(t, "git", "tag", version)

	// The machine's module cache supplies the dependencies, and is spared the made-up version.
	cache := strings.TrimSpace(in(".").run(t, "go", "env", "GOMODCACHE"))
	user := in(home, "GOBIN="+home, "GOMODCACHE="+t.TempDir(), "GOPROXY=file://"+cache+"/cache/download",
		"GOSUMDB=off", "GOPRIVATE="+module, "GONOPROXY="+module, "GIT_ALLOW_PROTOCOL=file", "GIT_CONFIG_GLOBAL=/dev/null",
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://"+origin+".insteadOf", "GIT_CONFIG_VALUE_0=https://"+module,
		"CGO_ENABLED=0")
	// Built as dist.sh builds, the dependencies need no compiling again. Our own packages do, which is quicker unoptimised.
	user.run(t, "go", "install", "-trimpath", "-modcacherw", "-gcflags="+module+"/...=-N -l -dwarf=false", module+"/cmd/ruche@"+version)
	checkRuns(t, filepath.Join(home, "ruche"), version)
}
