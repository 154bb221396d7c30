//go:build system && linux

// Package packaging holds the script that builds the release files. Its tests
// use those files as a user would, and install nothing on the machine.
package packaging

import (
	"archive/zip"
	"cmp"
	"debug/elf"
	"encoding/json"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/ruchehq/ruche"

func TestTheReleaseFilesWorkOutsideTheCheckout(t *testing.T) {
	t.Parallel()
	need(t, "bash", "tar", "sha256sum", "dpkg-deb", "npm", "../api/typescript/node_modules/.bin/tsc")
	python := cmp.Or(os.Getenv("PYTHON"), "python3")
	if err := exec.Command(python, "-c", "import setuptools, pip, wheel").Run(); err != nil {
		t.Skip("needs Python with pip, setuptools and wheel:", err)
	}
	dependOnSources(t)

	out := t.TempDir()
	stale, foreign := filepath.Join(out, "ruche_0.0.1_amd64.deb"), filepath.Join(out, "notes.txt")
	write(t, stale, "")
	write(t, foreign, "")
	const version = "1.2.3-rc.1"
	in(".", "VERSION="+version, "DIST_DIR="+out, "DIST_PLATFORMS=linux/"+runtime.GOARCH).run(t, "./dist.sh")
	archive := "ruche_" + version + "_linux_" + runtime.GOARCH
	deb := filepath.Join(out, "ruche_"+version+"_"+runtime.GOARCH+".deb")

	t.Run("checksums", func(t *testing.T) {
		checked := in(out, "LC_ALL=C").run(t, "sha256sum", "--strict", "-c", "SHA256SUMS")
		files := must(filepath.Glob(filepath.Join(out, "ruche*")))(t)
		if len(files) != 4 || slices.Contains(files, stale) {
			t.Errorf("want one archive, Debian package, wheel and npm package, and have %q", files)
		}
		for _, file := range files {
			contains(t, checked, filepath.Base(file)+": OK")
		}
		must(os.Stat(foreign))(t)
	})
	t.Run("archive", func(t *testing.T) {
		dir := t.TempDir()
		in(dir).run(t, "tar", "-xzf", filepath.Join(out, archive+".tar.gz"))
		checkLinks(t, filepath.Join(dir, archive))
		binary := filepath.Join(dir, archive, "ruche")
		checkNotices(t, binary, read(t, filepath.Join(dir, archive), noticesFile))
		checkStatic(t, binary)
		checkRuns(t, binary, "v"+version)
	})
	t.Run("deb", func(t *testing.T) {
		root := t.TempDir()
		in(root).run(t, "dpkg-deb", "--raw-extract", deb, "tree")
		root = filepath.Join(root, "tree")
		contains(t, in(root).run(t, "dpkg-deb", "--field", deb), "Version: 1.2.3~rc.1\n", "Architecture: "+runtime.GOARCH+"\n")
		contains(t, read(t, root, "DEBIAN/conffiles"), "/etc/ruche/ruche.yaml\n")
		contains(t, read(t, root, "etc/ruche/ruche.yaml"), "\ndata-dir: /var/lib/ruche\n")
		for _, script := range []string{"postinst", "prerm", "postrm"} {
			in(root).run(t, "sh", "-n", "DEBIAN/"+script)
		}
		checkLinks(t, filepath.Join(root, "usr/share/doc/ruche"))
		binary := filepath.Join(root, "usr/bin/ruche")
		checkNotices(t, binary, read(t, root, "usr/share/doc/ruche/"+noticesFile))
		checkStatic(t, binary)
		checkRuns(t, binary, "v"+version)
		t.Run("unit", func(t *testing.T) { checkUnit(t, root) })
	})
	t.Run("image", func(t *testing.T) { checkImage(t, out, "v"+version) })
	t.Run("npm", func(t *testing.T) { checkNPMPackage(t, out, archive) })
	t.Run("wheel", func(t *testing.T) {
		wheels := must(filepath.Glob(filepath.Join(out, "ruche-*-py3-none-any.whl")))(t)
		if len(wheels) != 1 {
			t.Fatalf("want one wheel, and have %q", wheels)
		}
		checkWheel(t, wheels[0])
		imported := in(t.TempDir(), "PYTHONPATH="+wheels[0]).run(t, python, "-c", "import ruche; print(ruche.__file__)")
		contains(t, imported, wheels[0])
	})
}

func checkLinks(t *testing.T, root string) {
	t.Helper()
	for _, page := range append(must(filepath.Glob(filepath.Join(root, "docs/*.md")))(t), filepath.Join(root, "README.md")) {
		for _, link := range regexp.MustCompile(`\]\(([^):#]+)[)#]`).FindAllStringSubmatch(read(t, page, ""), -1) {
			if _, err := os.Stat(filepath.Join(filepath.Dir(page), link[1])); err != nil {
				t.Errorf("%s has a dead link: %v", filepath.Base(page), err)
			}
		}
	}
}

func checkStatic(t *testing.T, binary string) {
	t.Helper()
	file := must(elf.Open(binary))(t)
	defer file.Close()
	for _, segment := range file.Progs {
		if segment.Type == elf.PT_INTERP || segment.Type == elf.PT_DYNAMIC {
			t.Errorf("%s is not static: it has %v", binary, segment.Type)
		}
	}
}

func checkRuns(t *testing.T, binary, version string) {
	t.Helper()
	home := t.TempDir()
	user := shell{dir: home, env: []string{"HOME=" + home, "RUCHE_CONTEXT=" + filepath.Join(home, "context.json")}}
	contains(t, user.run(t, binary, "--version"), " "+version+"\n")

	// init refuses ports that are in use, as the default ones may be.
	clients, peers := must(net.Listen("tcp", "127.0.0.1:0"))(t), must(net.Listen("tcp", "127.0.0.1:0"))(t)
	clients.Close()
	peers.Close()
	printed := user.run(t, binary, "admin", "init", "--data-dir", "n1", "--name", "n1", "--json",
		"--client-addr", clients.Addr().String(), "--peer-addr", peers.Addr().String())
	var cluster struct{ ClusterID string }
	if err := json.Unmarshal([]byte(printed), &cluster); err != nil || cluster.ClusterID == "" {
		t.Fatalf("admin init printed %q: %v", printed, err)
	}
	contains(t, read(t, home, "n1/node.json"), cluster.ClusterID)
	contains(t, read(t, home, "context.json"), cluster.ClusterID)
}

func checkUnit(t *testing.T, root string) {
	unit := read(t, root, "usr/lib/systemd/system/ruche.service")
	contains(t, unit, "\nUser=ruche\n", "\nExecStart=/usr/bin/ruche serve --config /etc/ruche/ruche.yaml\n")
	need(t, "systemd-analyze")
	// It checks that the program exists.
	path := filepath.Join(t.TempDir(), "ruche.service")
	write(t, path, strings.Replace(unit, "ExecStart=", "ExecStart="+root, 1))
	// A misspelt setting is only a warning, among those about the machine's own units.
	for line := range strings.Lines(in(root).run(t, "systemd-analyze", "verify", path)) {
		if strings.Contains(line, "ruche.service") {
			t.Error(line)
		}
	}
}

func checkWheel(t *testing.T, path string) {
	t.Helper()
	wheel := must(zip.OpenReader(path))(t)
	defer wheel.Close()
	var packed []string
	for _, file := range wheel.File {
		if !strings.Contains(file.Name, ".dist-info/") {
			packed = append(packed, file.Name)
		}
	}
	want := append(must(fs.Glob(os.DirFS("../api/python/src"), "ruche/*.py"))(t), "ruche/py.typed")
	slices.Sort(packed)
	slices.Sort(want)
	if !slices.Equal(packed, want) {
		t.Errorf("the wheel holds %q, want %q", packed, want)
	}
}

func TestDistSaysWhatIsWrongBeforeItBuilds(t *testing.T) {
	need(t, "bash", "tar", "sha256sum", "dpkg-deb")
	dependOnSources(t)
	bare := t.TempDir()
	for _, tool := range []string{"bash", "dirname", "go", "gzip", "sha256sum", "tar"} {
		if err := os.Symlink(must(exec.LookPath(tool))(t), filepath.Join(bare, tool)); err != nil {
			t.Fatal(err)
		}
	}
	for setting, want := range map[string]string{
		"VERSION=latest":           "version latest is not like v1.2.3",
		"DIST_PLATFORMS=plan9/386": "DIST_PLATFORMS has plan9/386",
		"PYTHON=no-python":         "no-python is not installed",
		"PYTHON=false":             "false needs pip, setuptools and wheel",
		"PATH=" + bare:             "dpkg-deb is not installed",
	} {
		output, err := in(".", "VERSION=v1.0.0", "DIST_PLATFORMS=", "DIST_DIR="+t.TempDir(), setting).try("./dist.sh")
		if err == nil {
			t.Errorf("it succeeded with %s", setting)
		}
		contains(t, output, want)
	}
}

func TestDebianVersionsSortInTheOrderOfTheirCommits(t *testing.T) {
	need(t, "dpkg", "sed")
	dependOnSources(t)
	path := filepath.Join(t.TempDir(), "versions")
	write(t, path, `v0.0.0-9-gfedcba9
v0.0.0-10-g1234567
v1.2.0-rc.1
v1.2.0-rc.1-3-gabc1234
v1.2.0-rc.2
v1.2.0
v1.2.0-dirty
v1.2.1
v1.2.1-2-gabc1234
v1.2.1-2-gabc1234-dirty
v1.2.1-11-g0000000
v1.10.0
`)
	previous := "0"
	for version := range strings.FieldsSeq(in(".").run(t, "sed", "-Ef", "deb/version.sed", path)) {
		in(".").run(t, "dpkg", "--validate-version", version)
		in(".").run(t, "dpkg", "--compare-versions", previous, "lt", version)
		previous = version
	}
	if previous != "1.10.0" {
		t.Errorf("v1.10.0 became %s", previous)
	}
}

// "go install" refuses a module with either.
func TestGoModHasNoReplaceOrExclude(t *testing.T) {
	dependOnSources(t)
	var mod struct{ Replace, Exclude []any }
	if err := json.Unmarshal([]byte(in("..").run(t, "go", "mod", "edit", "-json")), &mod); err != nil {
		t.Fatal(err)
	}
	if len(mod.Replace)+len(mod.Exclude) > 0 {
		t.Errorf("go.mod replaces %v and excludes %v", mod.Replace, mod.Exclude)
	}
}

// dependOnSources lists the checkout, because go test's cache does not see what child processes read.
func dependOnSources(t *testing.T) {
	t.Helper()
	err := filepath.WalkDir("..", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && path == "../.git" {
			return filepath.SkipDir
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
}

type shell struct {
	dir string
	env []string
}

func in(dir string, settings ...string) shell {
	return shell{dir: dir, env: append(os.Environ(), settings...)}
}

func (s shell) try(program string, args ...string) (string, error) {
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Env = s.dir, s.env
	output, err := cmd.CombinedOutput()
	return string(output), err
}

func (s shell) run(t *testing.T, program string, args ...string) string {
	t.Helper()
	output, err := s.try(program, args...)
	if err != nil {
		t.Fatalf("%s %q: %v\n%s", program, args, err, output)
	}
	return output
}

func need(t *testing.T, tools ...string) {
	t.Helper()
	for _, tool := range tools {
		if _, err := exec.LookPath(tool); err != nil {
			t.Skip("needs", tool)
		}
	}
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("no %q in:\n%s", part, text)
		}
	}
}

func read(t *testing.T, dir, name string) string {
	t.Helper()
	return string(must(os.ReadFile(filepath.Join(dir, name)))(t))
}

func write(t *testing.T, path, text string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
}

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}
