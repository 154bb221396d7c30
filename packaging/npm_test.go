//go:build system && linux

package packaging

import (
	"encoding/json"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// checkNPMPackage installs the package in a new project, type-checks the README's two programs there, and runs them.
func checkNPMPackage(t *testing.T, out, archive string) {
	project := installNPMPackage(t, out)
	source := must(filepath.Abs("../api/typescript"))(t)
	for _, name := range []string{"worker.ts", "planner.ts"} {
		write(t, filepath.Join(project, name), read(t, source, "examples/"+name))
	}
	// This fails to compile if the package's types have decayed to any.
	write(t, filepath.Join(project, "wrong.ts"), `import { Client } from "ruche";
// @ts-expect-error
(await new Client().getJob({ job: "a" })).job.outcome === "done";
`)
	in(project).run(t, filepath.Join(source, "node_modules/.bin/tsc"), "--strict", "--module", "nodenext", "--target", "es2022",
		"--typeRoots", filepath.Join(source, "node_modules/@types"), "--types", "node", "worker.ts", "planner.ts", "wrong.ts")

	user := shell{dir: project, env: []string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + project, "RUCHE_CONTEXT=" + filepath.Join(project, "context.json"),
	}}
	user.run(t, "tar", "-xzf", filepath.Join(out, archive+".tar.gz"))
	binary := filepath.Join(project, archive, "ruche")
	clients, peers := must(net.Listen("tcp", "127.0.0.1:0"))(t), must(net.Listen("tcp", "127.0.0.1:0"))(t)
	clients.Close()
	peers.Close()
	user.run(t, binary, "admin", "init", "--data-dir", "n1", "--name", "n1",
		"--client-addr", clients.Addr().String(), "--peer-addr", peers.Addr().String())
	user.background(t, binary, "serve", "--data-dir", "n1")
	user.run(t, binary, "agent", "add", "worker")
	user.run(t, binary, "agent", "add", "planner")
	user.background(t, "node", "worker.js")

	// The optional packages are missing, so tracing only warns.
	user.env = append(user.env, "OTEL_EXPORTER_OTLP_ENDPOINT=http://"+clients.Addr().String())
	contains(t, user.run(t, "timeout", "120", "node", "planner.js"),
		"npm install @opentelemetry/api", "first completed 4\nlast completed 1\n")
}

// installNPMPackage takes the package's declared dependencies from the checkout, so that it needs no network.
func installNPMPackage(t *testing.T, out string) (project string) {
	t.Helper()
	packages := must(filepath.Glob(filepath.Join(out, "ruche-*.tgz")))(t)
	if len(packages) != 1 {
		t.Fatalf("want one npm package, and have %q", packages)
	}
	var manifest struct{ Dependencies map[string]string }
	packed := in(out).run(t, "tar", "-xzOf", packages[0], "package/package.json")
	if err := json.Unmarshal([]byte(packed), &manifest); err != nil {
		t.Fatal(err)
	}
	for name := range manifest.Dependencies {
		packages = append(packages, must(filepath.Abs("../api/typescript/node_modules/"+name))(t))
	}
	project = t.TempDir()
	write(t, filepath.Join(project, "package.json"), `{"type": "module"}`)
	install := []string{"install", "--offline", "--install-links", "--ignore-scripts", "--cache", t.TempDir()}
	in(project).run(t, "npm", append(install, packages...)...)
	return project
}

// background runs a program until the test ends.
func (s shell) background(t *testing.T, program string, args ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Dir, cmd.Env = s.dir, s.env
	cmd.Stderr = t.Output()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cmd.Wait() })
}
