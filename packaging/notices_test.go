//go:build system && linux

package packaging

import (
	"debug/buildinfo"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const noticesFile = "THIRD-PARTY-NOTICES.txt"

// checkNotices compares them with the binary's own list of what it was built from.
func checkNotices(t *testing.T, binary, notices string) {
	t.Helper()
	sections := map[string]string{}
	for _, section := range strings.Split(notices, "\n======== ")[1:] {
		name, text, _ := strings.Cut(section, "\n")
		sections[name] = text
	}
	built := must(buildinfo.ReadFile(binary))(t)
	contains(t, sections["Go "+built.GoVersion], "The Go Authors", "-------- PATENTS\n")
	for _, dependency := range built.Deps {
		if text := sections[dependency.Path+" "+dependency.Version]; !strings.Contains(strings.ToLower(text), "copyright") {
			t.Errorf("the notice of %s is %q", dependency.Path, text)
		}
	}
	const vendored = "../transport/internal/console/site/lib"
	libraries := must(os.ReadDir(vendored))(t)
	for _, library := range libraries {
		contains(t, sections[library.Name()+", in the console"], read(t, vendored, library.Name()+"/LICENSE"))
	}
	if want := 1 + len(built.Deps) + len(libraries); len(sections) != want {
		t.Errorf("there are %d notices for %d parts", len(sections), want)
	}
}

func TestNoticesFindEveryLicenceFileAndFailWithoutOne(t *testing.T) {
	need(t, "bash")
	root := t.TempDir()
	for name, text := range map[string]string{
		"packaging/notices.sh": read(t, ".", "notices.sh"),
		"go.mod":               "module main\ngo 1.26\nrequire example.com/part v1.0.0\nreplace example.com/part => ./part\n",
		"cmd/ruche/main.go":    "package main\nimport _ \"example.com/part/copied\"\nfunc main() {}\n",
		"part/go.mod":          "module example.com/part\n",
		"part/copied/code.go":  "package copied\n",
		"transport/internal/console/site/lib/one/LICENSE": "the library's terms",
	} {
		must(0, os.MkdirAll(filepath.Dir(filepath.Join(root, name)), 0o755))(t)
		write(t, filepath.Join(root, name), text)
	}
	output, err := in(root).try("bash", "packaging/notices.sh")
	if err == nil {
		t.Error("a module with no licence was let through")
	}
	contains(t, output, "example.com/part v1.0.0 has no licence file")

	write(t, filepath.Join(root, "part/License.md"), "the module's terms")
	write(t, filepath.Join(root, "part/NOTICE"), "its notice")
	write(t, filepath.Join(root, "part/copied/COPYING"), "the copy's terms")
	contains(t, in(root).run(t, "bash", "packaging/notices.sh"), "the module's terms", "its notice", "the copy's terms", "the library's terms")
}
