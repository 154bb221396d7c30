#!/usr/bin/env bash
# Builds the release files. docs/install.md lists them, and the variables that this reads.
set -euo pipefail
cd "$(dirname "$0")/.."
# Modes and order in the archives must not depend on who builds them.
umask 022
export LC_ALL=C

supported="linux/amd64 linux/arm64 darwin/amd64 darwin/arm64"
platforms="${DIST_PLATFORMS:-$supported}"
out="${DIST_DIR:-dist}"
python="${PYTHON:-python3}"
tar="$(command -v gtar || echo tar)"

fail() {
	echo "dist: $*" >&2
	exit 1
}

need() {
	command -v "$1" >/dev/null || fail "$1 is not installed; it is needed $2"
}

check_tools() {
	need go "to compile"
	need gzip "for the archives"
	need sha256sum "for the checksums"
	need "$tar" "for the archives"
	[[ "$("$tar" --version)" == *GNU* ]] || fail "the archives need GNU tar, as tar or gtar"
	[[ "$platforms" != *linux/* ]] || need dpkg-deb "for the Debian packages"
	need "$python" "for the wheel (set PYTHON to choose another)"
	"$python" -c 'import setuptools, pip; setuptools.Distribution().get_command_class("bdist_wheel")' 2>/dev/null ||
		fail "$python needs pip, setuptools and wheel (set PYTHON to choose another)"
	need npm "for the TypeScript client"
	[[ -d api/typescript/node_modules ]] || fail "the TypeScript client needs its tools; run: make node-modules"
}

# Before the first tag, count commits from v0.0.0, so that later builds still sort higher.
describe() {
	git describe --tags --match 'v[0-9]*' --dirty 2>/dev/null ||
		echo "v0.0.0-$(git rev-list --count HEAD)-g$(git describe --always --exclude '*' --dirty)"
}

build_archive() {
	local name="ruche_${version#v}_$1_$2"
	mkdir "$work/$name"
	cp "$work/ruche" "$work/THIRD-PARTY-NOTICES.txt" "$work/$name"
	put_manual "$work/$name"
	"$tar" -C "$work" --sort=name --owner=0 --group=0 --numeric-owner --mode=u+w,go=rX --mtime="@$SOURCE_DATE_EPOCH" \
		-cf - "$name" | gzip -n >"$work/out/$name.tar.gz"
}

put() {
	mkdir -p "$(dirname "$3")"
	install -m "$1" "$2" "$3"
}

# The manual goes with all that it links to.
put_manual() {
	local file
	for file in README.md CHANGELOG.md docs/* api/{openapi.json,python/README.md,typescript/README.md,ruche/v1/*.proto,schemas/*.json,client/example*,client/tracing/tracing.go} testdata/{scenarios,workloads}/* \
		tests/conformance/README.md packaging/{image/Dockerfile,compose/compose.yaml,helm/*.*,helm/templates/*}; do
		put 644 "$file" "$1/$file"
	done
}

build_deb() {
	local root="$work/deb-$1" file size_kib deb_version
	put 755 "$work/ruche" "$root/usr/bin/ruche"
	put 644 packaging/deb/ruche.service "$root/usr/lib/systemd/system/ruche.service"
	put 644 packaging/deb/ruche.yaml "$root/etc/ruche/ruche.yaml"
	put 644 "$work/THIRD-PARTY-NOTICES.txt" "$root/usr/share/doc/ruche/THIRD-PARTY-NOTICES.txt"
	put_manual "$root/usr/share/doc/ruche"
	size_kib=$(($(find "$root" -type f -exec cat {} + | wc -c) / 1024))
	for file in postinst prerm postrm; do
		put 755 "packaging/deb/$file" "$root/DEBIAN/$file"
	done
	echo /etc/ruche/ruche.yaml >"$root/DEBIAN/conffiles"
	deb_version="$(sed -Ef packaging/deb/version.sed <<<"$version")"
	sed "s/@VERSION@/$deb_version/; s/@ARCH@/$1/; s/@SIZE_KIB@/$size_kib/" packaging/deb/control >"$root/DEBIAN/control"
	# Some builds of dpkg-deb default to zstd, which older ones cannot read.
	dpkg-deb --root-owner-group -Zgzip --build "$root" "$work/out/ruche_${version#v}_$1.deb" >/dev/null
}

# From a copy, because setuptools leaves files beside the source and packs stale ones the next time.
build_wheel() {
	mkdir "$work/python"
	cp -R api/python/{pyproject.toml,README.md,src} "$work/python"
	"$python" -m pip wheel --quiet --disable-pip-version-check --no-cache-dir --no-build-isolation --no-deps --no-index \
		--wheel-dir "$work/out" "$work/python"
}

# From a copy, so that no stale file in dist is packed.
build_npm_package() {
	mkdir "$work/typescript"
	cp -R api/typescript/{package.json,tsconfig*.json,README.md,src} "$work/typescript"
	ln -s "$PWD/api/typescript/node_modules" "$work/typescript"
	(cd "$work/typescript" && npm run --silent build && npm pack --silent --pack-destination "$work/out" >/dev/null)
}

for platform in $platforms; do
	[[ " $supported " == *" $platform "* ]] || fail "DIST_PLATFORMS has $platform; choose from: $supported"
done
[[ -n "${VERSION:-}" ]] || git rev-parse HEAD &>/dev/null || fail "git cannot describe this folder; set VERSION"
version="${VERSION:-$(describe)}"
version="v${version#v}"
[[ "$version" =~ ^v[0-9]+\.[0-9]+\.[0-9]+([-+][0-9A-Za-z.]+)*$ ]] ||
	fail "version ${VERSION:-$version} is not like v1.2.3 or v1.2.3-rc.1"
check_tools

export SOURCE_DATE_EPOCH="${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}"
work="$(mktemp -d)"
trap 'rm -rf "$work"' EXIT
mkdir "$work/out"

for platform in $platforms; do
	os="${platform%/*}" arch="${platform#*/}"
	echo "dist: $version for $platform"
	CGO_ENABLED=0 GOOS="$os" GOARCH="$arch" go build -trimpath -o "$work/ruche" \
		-ldflags "-s -w -X github.com/ruchehq/ruche/internal/build.version=$version" ./cmd/ruche
	GOOS="$os" GOARCH="$arch" packaging/notices.sh >"$work/THIRD-PARTY-NOTICES.txt"
	build_archive "$os" "$arch"
	[[ "$os" != linux ]] || build_deb "$arch"
done
build_wheel
build_npm_package
(cd "$work/out" && sha256sum ruche* >SHA256SUMS)

# The folder may be the caller's, so remove only what an earlier run made.
mkdir -p "$out"
rm -f "$out"/ruche_*.tar.gz "$out"/ruche_*.deb "$out"/ruche-*.whl "$out"/ruche-*.tgz
mv "$work/out"/* "$out"
cat "$out/SHA256SUMS"
