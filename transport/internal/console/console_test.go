package console

import (
	"io/fs"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func get(path string, members ...string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	Handler(func() []string { return members }).ServeHTTP(w, httptest.NewRequest(http.MethodGet, path, nil))
	return w
}

func TestEveryFileIsServedUnderThePolicy(t *testing.T) {
	err := fs.WalkDir(files, "site", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		w := get("/ui" + strings.TrimPrefix(name, "site"))
		if w.Code != http.StatusOK || w.Header().Get("Content-Security-Policy") != policy ||
			w.Header().Get("X-Content-Type-Options") != "nosniff" {
			t.Errorf("%s: got %d %v", name, w.Code, w.Header())
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}

func TestOtherPaths(t *testing.T) {
	for path, want := range map[string]int{
		"/": http.StatusFound, "/ui": http.StatusFound, "/ui/": http.StatusOK,
		"/ui/views": http.StatusNotFound, "/ui/absent.js": http.StatusNotFound, "/ui/../console.go": http.StatusNotFound,
	} {
		if got := get(path).Code; got != want {
			t.Errorf("%s: got %d, want %d", path, got, want)
		}
	}
}

func TestAMembersURLCannotWidenThePolicy(t *testing.T) {
	got := get("/ui/", "https://n1.example:7420", "https://*", "http://a; script-src *", "https://[::1]:7420").
		Header().Get("Content-Security-Policy")
	if !strings.HasSuffix(got, "; connect-src 'self' https://n1.example:7420") {
		t.Errorf("the policy is %s", got)
	}
}
