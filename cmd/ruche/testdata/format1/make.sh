#!/usr/bin/env bash
# Made the files beside it, with ruche on the path. The keys and the tokens guard nothing.
# The folder is a restored one, so that it has a snapshot as well as a log.
set -euo pipefail
cd "$(dirname "$0")"
work=$(mktemp -d)
export RUCHE_CONTEXT=$work/context.json
node=(--name n1 --client-addr 127.0.0.1:17420 --peer-addr 127.0.0.1:17421)

# fill leaves a record of most kinds, under a prefix.
fill() {
	ruche admin swarm add "$1"
	ruche agent add "$1" --group team >"$1.token"
	ruche enrolment create "$1-"
	ruche authority request review --as "$1"
	ruche put "$1/plan" "Plan of $1" --parent 0 --key plan --as "$1"
	ruche put "$1/plan" "Loser of $1" --parent 0 --as "$1" || test $? = 4
	ruche send "$1" --body "Note for $1" --as "$1"
	ruche send "queue:$1" --body "Task of $1" --as "$1"
	ruche send "queue:$1" --body "Held by $1" --priority 1 --as "$1"
	ruche take --queue "$1" --ttl 1h --as "$1"
	ruche claim "path:$1" --ttl 1h --as "$1"
	ruche admin invite
}

# live runs a node while a command does.
live() {
	ruche serve --data-dir "$1" --log-level off &
	trap 'kill $!' EXIT
	until ruche admin status --wait 2>/dev/null; do sleep 0.1; done
	"${@:2}"
	trap - EXIT
	kill $!
	wait $!
}

ruche admin init --data-dir "$work/first" "${node[@]}"
live "$work/first" fill early
live "$work/first" ruche admin backup backup
ruche admin restore backup --data-dir folder "${node[@]}"
live folder fill late
# Bolt grows its file far ahead. The rest is zeros.
truncate -s 128K folder/raft.db
rm -r "$work"
