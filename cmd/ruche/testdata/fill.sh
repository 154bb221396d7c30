# shellcheck shell=bash
# What the scripts that make each format's files have in common. Each reads it from its own folder.
work=$(mktemp -d)
export RUCHE_CONTEXT=$work/context.json
node=(--name n1 --client-addr 127.0.0.1:17420 --peer-addr 127.0.0.1:17421)

# field runs a command, and prints the first text field of that name in its output.
field() { ruche "${@:2}" --json | grep -Po "\"$1\": ?\"\K[^\"]+" | sed -n 1p; }

# loses runs a command that must be refused with this exit code.
loses() { ruche "${@:2}" && exit 1 || test $? = "$1"; }

call() { curl -fsS "http://127.0.0.1:17420/ruche.v1.CoordinatorService/$2" -H "Authorization: Bearer $1" -d "$3"; }

agents() {
	ruche admin swarm create "$me"
	ruche workload apply ../../../../testdata/workloads/fleet.yaml --swarm "$me" --approve-authority
	ruche agent add "$me" --group team >"$me.token"
	ruche agent add "$me-rotated"
	ruche agent rotate "$me-rotated" --grace 1h
	ruche agent add "$me-revoked"
	ruche agent revoke "$me-revoked"
	RUCHE_ENROLMENT_TOKEN=$(field token enrolment create "$me-") ruche enrol "$me-enrolled"
	ruche authority approve "$(field id authority request 'review=key:*' --as "$me")" --note "Approved"
	ruche authority deny "$(field id authority request 'review=agent:*' --as "$me")" --note "Denied"
	ruche authority request review --reason "Pending" --as "$me"
	ruche ui --print --as "$me"
	call "$(field url ui | sed 's/.*code=//')" SignIn "{\"tokenHash\": \"$(printf %s "$me" | sha256sum | cut -c-64)\"}"
}

keys() {
	local parent
	ruche put "$me/plan" "Plan of $me" --parent 0 --idempotency-key plan --as "$me"
	loses 4 put "$me/plan" "Loser of $me" --parent 0 --idempotency-key loser --as "$me"
	ruche conflict resolve "$(field id conflict list "$me/plan")" --keep
	loses 4 put "$me/plan" "Stale" --parent 1 --as "$me"
	ruche put "$me/gone" "Gone" --parent 0 --as "$me"
	parent=$(ruche get "$me/gone" --json | grep -Po '"revision": ?"\K\d+' | tail -1)
	ruche delete "$me/gone" --parent "$parent" --as "$me"
	loses 4 put "$me/gone" "Too late" --parent "$parent" --as "$me"
	call "$(<"$me.token")" Send "{\"to\": [\"$me\"], \"body\": \"Proposed\", \"proposeKey\": \"$me/plan\"}"
	ruche commit --as "$me" <<<"[{\"put\": {\"key\": \"$me/step\", \"value\": \"é\", \"parent\": 0}}]"
}

# taken sends a task to a queue of its own, takes it, and prints its id and fence as arguments.
taken() {
	local id
	id=$(($(field messageId send "queue:$me-$1" --body "$1" --job job --step "$1" "${@:2}" --as "$me") + 1))
	echo "$id" --fence "$(field fence take --queue "$me-$1" --ttl 1h --as "$me")" --as "$me"
}

# shellcheck disable=SC2046,SC2086
deliveries() {
	local held
	note() { echo $(($(field messageId send "$me" --body "$1" "${@:2}" --as "$me") + 1)); }
	ruche ack "$(note Acknowledged)" --as "$me"
	ruche read "$(note Read)" --as "$me"
	note "A body" --subject "Note for $me" --content-type text/plain --correlation-id thread
	ruche inbox --as "$me"
	ruche decline "$(note Declined --work)" --reason "No" --as "$me"
	ruche cancel "$(note Cancelled --work)" --reason "Not now" --as "$me"
	note Expired --expires-in 1ms
	note Delayed --delay 24h
	ruche finish $(taken completed) --result "Done"
	ruche finish $(taken failed) --fail --result "Broken"
	ruche finish $(taken dead --max-attempts 1) --retry --result "Busy"
	held=$(taken returned)
	ruche finish $held --hand-back
	loses 6 finish $held --result "Fenced"
	ruche progress $(taken running --attempt-timeout 1h) --note "Half" --checkpoint 2
	ruche send "queue:$me-blocked" --body "Blocked" --job job --after-step running --as "$me"
	ruche send "queue:$me" --body "Task of $me" --as "$me"
	ruche send "queue:$me" --body "Held by $me" --priority 1 --as "$me"
	ruche take --queue "$me" --ttl 1h --as "$me"
}

claims() {
	ruche claim "path:$me" --reason "Editing" --ttl 1h --as "$me"
	ruche lease open --ttl 1h --instance fixture --as "$me-rotated"
	ruche claim name:shared --shared --ttl 1h --as "$me-rotated"
	# Its holder makes no later call, so the loss waits.
	ruche admin release "$(field fence claim "name:$me" --ttl 1h --as "$me-enrolled")" --reason "Released"
}

members() {
	ruche admin join "$(field token admin invite)" --data-dir "$work/$me" --name n2 --client-addr 127.0.0.1:17422 --peer-addr 127.0.0.1:17423
	ruche admin remove n2
	ruche admin invite
	ruche admin limits --retention 100h
}

# fill leaves records of every kind, under a prefix.
fill() {
	me=$1
	agents
	keys
	deliveries
	claims
	members
}

# trimLog cuts the zeros from a log's end, since Bolt grows its file far ahead.
trimLog() { python3 -c 'import sys; f = open(sys.argv[1], "r+b"); f.truncate(-(-len(f.read().rstrip(b"\0")) // 65536) * 65536)' "$1"; }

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
