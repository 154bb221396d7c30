//go:build system && linux

package packaging

import (
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// checkImage builds the image from the release files in a folder, and runs it. It keeps out of the machine's own images and network.
func checkImage(t *testing.T, releaseFiles, version string) {
	need(t, "buildah", "unshare", "ip")
	if os.Geteuid() != 0 {
		t.Skip("needs root")
	}
	storage := t.TempDir()
	buildah := func(args ...string) string {
		t.Helper()
		isolated := []string{"--net", "--mount", "sh", "-ec", `ip link set lo up; exec "$@"`, "sh",
			"buildah", "--root", storage + "/root", "--runroot", storage + "/run", "--storage-driver", "vfs"}
		return strings.TrimSpace(in(".", "BUILDAH_ISOLATION=chroot").run(t, "unshare", append(isolated, args...)...))
	}
	buildah("build", "--pull-never", "--file", "image/Dockerfile", "--tag", "ruche", releaseFiles)
	container := buildah("from", "--pull-never", "ruche")

	root := buildah("mount", container)
	var files []string
	must(0, fs.WalkDir(os.DirFS(root), ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files = append(files, path)
		}
		return err
	}))(t)
	if want := []string{"usr/bin/ruche", "usr/share/doc/ruche/" + noticesFile}; !slices.Equal(files, want) {
		t.Fatalf("the image holds %q, want %q", files, want)
	}
	checkNotices(t, filepath.Join(root, files[0]), read(t, root, files[1]))

	var image struct {
		OCIv1 struct {
			Config struct {
				User       string
				Entrypoint []string
			}
		}
	}
	must(0, json.Unmarshal([]byte(buildah("inspect", "--type", "image", "ruche")), &image))(t)
	if user := image.OCIv1.Config.User; user != "65532:65532" {
		t.Errorf("the image runs as %q", user)
	}
	run := func(args ...string) string {
		t.Helper()
		return buildah(slices.Concat([]string{"run", container, "--"}, image.OCIv1.Config.Entrypoint, args)...)
	}
	contains(t, run("--version"), version)
	// These write to the data folder, the home folder and the temporary folder, as the image's user.
	run("admin", "init", "--data-dir", "/var/lib/ruche/node", "--name", "n1")
	run("admin", "backup", "/tmp/first.backup", "--data-dir", "/var/lib/ruche/node")
	contains(t, run("admin", "backup", "verify", "/tmp/first.backup"), "is whole")
}
