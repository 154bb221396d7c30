#!/usr/bin/env bash
# Made the files beside it, with ruche, curl, go and python3 on the path. The keys and the tokens guard nothing.
# The folder is a restored one, so that it has a snapshot as well as a log.
set -euo pipefail
cd "$(dirname "$0")"
# shellcheck source=../fill.sh
. ../fill.sh

ruche admin init --data-dir "$work/first" "${node[@]}"
live "$work/first" fill early
live "$work/first" ruche admin backup backup
ruche admin restore backup --data-dir folder "${node[@]}"
live folder fill late
trimLog folder/raft.db
# A verdict lasts only until the next entry, so no running node can be caught with one.
go test ../../../../fsm -run TestFormat1HoldsAVerdict -rewrite-format1
rm -r "$work"
