package bridge_test

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cmd/ruche/internal/bridge"
	"github.com/ruchehq/ruche/cmd/ruche/internal/repo/worktree"
)

func TestAPathIsNormalisedAndEchoedOrRefused(t *testing.T) {
	s := newSwarm(t)
	root, link := must(filepath.EvalSymlinks(t.TempDir()))(t), filepath.Join(t.TempDir(), "link")
	for _, err := range []error{
		os.MkdirAll(root+"/src", 0o700), os.MkdirAll(root+"/conf.d", 0o700), os.MkdirAll(root+"/web/ui", 0o700), os.Symlink(root, link),
		os.Symlink("src", root+"/alias"), os.WriteFile(root+"/AGENTS.md", nil, 0o600), os.Symlink("AGENTS.md", root+"/CLAUDE.md"),
		os.MkdirAll(root+"/nested", 0o700), os.WriteFile(root+"/nested/.git", []byte("gitdir: "+root+"/.git/worktrees/nested\n"), 0o600),
	} {
		if err != nil {
			t.Fatal(err)
		}
	}
	m := s.join("ann", func(c *bridge.Config) { c.Tree = &worktree.Tree{Root: root, Prefix: "web/"} })
	for given, want := range map[string]string{
		"src": "src/**", "src/": "src/**", "./src/x.go": "src/x.go", "path:src/*.go": "src/*.go", "conf.d": "conf.d/**",
		root + "/src/x.go": "src/x.go", link + "/src/new/x.go": "src/new/x.go", root + "/src/**/*.go": "src/**/*.go", root: "**", link: "**",
		"alias/x.go": "src/x.go", "CLAUDE.md": "AGENTS.md", root + "/nested/src/x.go": "src/x.go",
		"ui/app.ts": "web/ui/app.ts", "cafe\u0301.md": "café.md", "name:deploy": "name:deploy", "a b.txt": `"a b.txt"`,
	} {
		m.ok("claim", args{"paths": given}, "^You hold "+regexp.QuoteMeta(want)+`\.$`)
		m.ok("release", args{"paths": given}, "You still hold: none")
	}
	for _, given := range []string{"../x", "src/../../x", "/etc/passwd", root + "/../x", `src\x.go`, "src/{a,b}.go", " ", "~/x"} {
		m.refused("claim", args{"paths": []string{"src", given}}, "INVALID: .*would protect nothing")
	}
	if held := s.claims(); len(held) != 0 {
		t.Errorf("the claims are %v", held)
	}
	m.ok("claim", args{"paths": []string{"src/*.go", "scr/x.go"}}, "has nothing at scr/x.go yet")
}

func TestAnAgentsOwnClaimsNeverConflict(t *testing.T) {
	s := newSwarm(t)
	ann, bob := s.join("ann"), s.join("bob")
	ann.ok("claim", args{"paths": []string{"src/a.go", "docs"}, "reason": "parser"})
	bob.ok("claim", args{"paths": "src/lib"})
	ann.ok("claim", args{"paths": []string{"src/a.go", "docs/x.md"}})
	ann.refused("claim", args{"paths": "src"}, `CLAIM_HELD: bob claimed src/lib/\*\* .*got none.*send bob a message, call wait`)
	ann.ok("claim", args{"paths": "src/*.go"})
	ann.ok("claim", args{"paths": "src/a*"})
	ann.ok("status", nil, `Your claims:\n- docs/\*\*\n- src/\*.go\n- src/a\*\n[^-]`)
	bob.refused("claim", args{"paths": "docs/x.md", "shared": true}, `with the reason "parser"`)

	ann.refused("release", args{"paths": "docs/x.md"}, `only part of your claim on docs/\*\*`)
	ann.ok("release", args{"paths": "src"}, `Released: src/\*.go, src/a\*. You still hold: docs/\*\*`)
	ann.ok("release", args{"paths": "src"}, "Released: none")
	bob.refused("claim", args{"paths": "docs"})
	ann.ok("release", nil, "still hold: none")

	ann.ok("claim", args{"paths": "go.mod", "shared": true})
	bob.ok("claim", args{"paths": "go.mod", "shared": true})
	ann.refused("claim", args{"paths": "go.mod"}, "bob claimed")
	bob.ok("release", nil)
	ann.ok("claim", args{"paths": "go.mod"})
	bob.refused("claim", args{"paths": "go.mod", "shared": true})
}

func TestAForcedReleaseIsToldInTheNextReply(t *testing.T) {
	s := newSwarm(t)
	ann := s.join("ann")
	ann.ok("claim", args{"paths": []string{"src", "go.mod"}})
	must(s.Operator.ForceRelease(t.Context(), &api.ForceReleaseRequest{Fence: s.claims()[0].Fence, Reason: "hotfix"}))(t)
	ann.refused("take", args{"nonsense": 1}, `\ALOST: your claim on src/\*\*, go.mod, at \d\d:\d\d \(\d+s ago\), by @operator: .*hotfix`)
	ann.ok("take", nil, "!LOST")
	ann.ok("status", nil, "LOST.*\n- your claim on src")
}

func TestALossIsToldOnlyOnce(t *testing.T) {
	s := newSwarm(t)
	ann, note := s.join("ann"), args{"to": "ann", "body": "Note"}
	lose := func() {
		ann.ok("claim", args{"paths": "src"})
		must(s.Operator.ForceRelease(t.Context(), &api.ForceReleaseRequest{Fence: s.claims()[0].Fence, Reason: "hotfix"}))(t)
	}
	lose()
	ann.ok("send", note, "LOST")
	ann = s.restart("ann")
	ann.ok("send", note, "not sent twice", "!LOST")

	lose()
	ann.ok("status", nil, "LOST")
	token, _ := s.tokens.Load("ann")
	if line, _, err := bridge.InboxSummary(t.Context(), s.Connect(token.(string))); err != nil ||
		line != "Unread messages: 1, from ann; call read." {
		t.Errorf("a hook would say %q (%v)", line, err)
	}
}

func TestAWaiterGoesFirstButNeverKeepsAHolderFromChangingItsClaim(t *testing.T) {
	s := newSwarm(t)
	ann, bob := s.join("ann"), s.join("bob")
	ann.ok("claim", args{"paths": []string{"src/a.go", "src/b.go", "docs"}})
	waiter := s.Connect(s.AddAgent("carol"))
	go func() {
		_, _ = waiter.Claim(t.Context(), &api.ClaimRequest{
			Resources: []*api.Resource{{Resource: "path:src/a.go"}, {Resource: "name:desk"}}, Wait: durationpb.New(time.Minute),
		})
	}()
	for refused := false; !refused; {
		bob.ok("release", nil)
		_, refused = bob.call("claim", args{"paths": "name:desk"})
	}
	bob.refused("claim", args{"paths": "name:desk"}, `CLAIM_HELD: carol is waiting to claim name:desk, and goes first`)
	ann.ok("release", args{"paths": "docs"}, "You still hold: src/a.go, src/b.go")
	ann.ok("claim", args{"paths": "src"})
}

func TestAFileWithNoExtensionIsNotTakenForAFolder(t *testing.T) {
	s := newSwarm(t)
	root := must(filepath.EvalSymlinks(t.TempDir()))(t)
	must(0, os.WriteFile(root+"/configure", nil, 0o600))(t)
	must(0, os.Mkdir(root+"/LICENSE", 0o700))(t)
	inTree := func(c *bridge.Config) { c.Tree = &worktree.Tree{Root: root} }
	ann, bob := s.join("ann", inTree), s.join("bob", inTree)
	ann.ok("claim", args{"paths": []string{"Makefile", "configure", "go.mod"}}, `^You hold Makefile, configure, go.mod\.$`)
	bob.ok("claim", args{"paths": "**/*.css"})
	// What stays is claimed again, and is still a file.
	ann.ok("release", args{"paths": "go.mod"}, `still hold: Makefile, configure\.`)
	ann.refused("claim", args{"paths": "LICENSE"}, "at LICENSE/")
	bob.refused("claim", args{"paths": "conf*"}, "ann claimed configure")
}

func TestWhereGitIgnoresCaseTwoSpellingsAreOnePath(t *testing.T) {
	s := newSwarm(t)
	ann := s.join("ann", func(c *bridge.Config) { c.Tree = &worktree.Tree{Root: t.TempDir(), IgnoreCase: true} })
	ann.ok("claim", args{"paths": "docs/Notes.md"}, "You hold docs/Notes.md")
	s.join("bob").refused("claim", args{"paths": "docs/notes.md"}, "ann claimed docs/Notes.md")
	ann.ok("claim", args{"paths": "Docs/NOTES.md"})
	ann.ok("release", args{"paths": "DOCS"}, "Released: docs/Notes.md. You still hold: none")
}
