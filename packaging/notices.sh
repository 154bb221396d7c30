#!/usr/bin/env bash
# Prints the licence notices of all that is compiled into ruche, for the platform that GOOS and GOARCH name.
# It fails if a part has no licence file.
set -euo pipefail
cd "$(dirname "$0")/.."
export LC_ALL=C CGO_ENABLED=0

# licence_files lists those of a package's folder and of each folder above it, as far as the root of its module.
# A package that was copied from another project has its own.
licence_files() {
	local root="$1" folder="$2" file
	while [[ "$folder" == "$root"* ]]; do
		for file in "$folder"/*; do
			if [[ -f "$file" && "$file" != *.go && "${file##*/}" =~ ^([Ll][Ii][Cc][Ee][Nn][CcSs][Ee]|COPYING|COPYRIGHT|NOTICE|PATENTS) ]]; then
				echo "$file"
			fi
		done
		folder="${folder%/*}"
	done
}

# notice prints one part. Its arguments are the name, the address of the source, and the root folder.
# The folders of its packages come on standard input.
notice() {
	local folder file files
	files="$(while read -r folder; do licence_files "$3" "$folder"; done | sort -u)"
	if [[ -z "$files" ]]; then
		echo "notices: $1 has no licence file in $3" >&2
		exit 1
	fi
	printf '\n======== %s\nSource: %s\n' "$1" "$2"
	while read -r file; do
		printf '\n-------- %s\n\n' "${file#"$3"/}"
		cat "$file"
	done <<<"$files"
}

echo "Ruche includes the software below, under the licences that follow each name."

packages="$(go list -deps -f '{{if .Standard}}std{{else if not .Module.Main}}{{.Module.Path}}{{end}} {{.Dir}}' ./cmd/ruche)"
folders_of() {
	awk -v module="$1" 'index($0, module " ") == 1 { print substr($0, length(module) + 2) }' <<<"$packages"
}

folders_of std | notice "Go $(go env GOVERSION)" https://go.dev/dl/ "$(go env GOROOT)"

go list -deps -f '{{with .Module}}{{if not .Main}}{{.Path}} {{.Version}} {{.Dir}}{{end}}{{end}}' ./cmd/ruche | sort -u |
	while read -r module version root; do
		folders_of "$module" | notice "$module $version" "https://pkg.go.dev/$module@$version" "$root"
	done

for root in transport/internal/console/site/lib/*; do
	notice "${root##*/}, in the console" "https://www.npmjs.com/package/${root##*/}" "$root" <<<"$root"
done
