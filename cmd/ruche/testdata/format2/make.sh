#!/usr/bin/env bash
# Makes the files beside it, with ruche, curl, go and python3 on the path. The keys and the tokens guard nothing.
# The folder is a restored one, so that it has a snapshot with a checkpoint as well as a log.
# Once a release has this format, never run it again.
set -euo pipefail
cd "$(dirname "$0")"
rm -rf backup folder
# shellcheck source=../fill.sh
. ../fill.sh

# own makes a call as the agent. upload sends one chunk, and prints the digest if that was the last.
own() { call "$(<"$me.token")" "$@"; }
upload() { own UploadAttachment "{\"data\": \"$(printf %s "$1" | base64)\", \"last\": $2}" | grep -Po 'sha256:\w+' || test "$2" = false; }

flow() {
	ruche throttle set "$me" --concurrency 5 --rate 100 --per 1h
	ruche queue set "$me-throttled" --throttle "$me"
	taken throttled
	ruche send "queue:$me-paused" --job "$me-traced" --header traceparent=00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01 --body "Wait" --as "$me"
	ruche queue pause "$me-paused"
	ruche schedule set "$me" "queue:$me-ticks" --cron @yearly --body "Tick"
	ruche agent add "$me-removed"
	ruche agent remove "$me-removed"
}

trees() {
	local id fence child
	read -r id _ fence _ <<<"$(taken parent)"
	own Progress "{\"deliveryId\": $id, \"fence\": $fence, \"memo\": {\"name\": \"step\", \"value\": \"Saved\"}}"
	child=$(own Send "{\"to\": [\"queue:$me-child\"], \"step\": \"child\", \"parentFence\": $fence}" | grep -Po '"messageId": ?"\K\d+' | sed -n 1p)
	own Finish "{\"deliveryId\": $id, \"fence\": $fence, \"outcome\": \"OUTCOME_SUSPENDED\", \"waitFor\": [$child]}"
}

# asks leaves an A2A task that needs input in a queue, and prints its id.
asks() {
	local id fence question
	read -r id _ fence _ <<<"$(taken "$1" --header "a2a-message-id=$1" --correlation-id "$me/context")"
	question=$(own Send "{\"to\": [\"$me\"], \"work\": true, \"body\": \"Which?\", \"parentFence\": $fence}" | grep -Po '"messageId": ?"\K\d+' | sed -n 1p)
	own Finish "{\"deliveryId\": $id, \"fence\": $fence, \"outcome\": \"OUTCOME_SUSPENDED\", \"waitFor\": [$question]}" >&2
	echo "$id"
}

a2a() {
	asks asking
	own Cancel "{\"deliveryId\": $(asks asked)}"
}

archived() {
	local id fence
	read -r id _ fence _ <<<"$(taken logged)"
	own AppendOutput "{\"deliveryId\": $id, \"fence\": $fence, \"text\": \"Output of $me\"}"
	own Finish "{\"deliveryId\": $id, \"fence\": $fence, \"outcome\": \"OUTCOME_COMPLETED\",
		\"attachments\": [{\"name\": \"file\", \"digest\": \"$(upload "File of $me" true)\"}]}"
	echo -n "$id" >"$me.task"
	upload "Unfinished" false
	ruche send "$me" --body "$(printf 'Large body of %s. ' "$me"{,,,,,,,,,}{,,,,,,,,,})" --as "$me"
}

# fillAndWait leaves a claim that waits, and then runs a command.
fillAndWait() {
	fill "$1"
	ruche admin limits --retention 87600h
	flow
	trees
	a2a
	archived
	ruche agent add "$me-waiting"
	ruche claim "path:$me" --wait 30s --ttl 1h --as "$me-waiting" &
	local waiting=$!
	# The test of the kinds of record fails if this was too short.
	sleep 5
	"${@:2}"
	kill $waiting
}

ruche admin init --data-dir "$work/first" "${node[@]}"
(live "$work/first" eval '(fillAndWait early ruche admin backup backup)')
ruche admin restore backup --keep-tokens --data-dir "$work/second" "${node[@]}"
(live "$work/second" eval '(fillAndWait late cp -R "$work/second" folder)')
rm -r folder/working
trimLog folder/raft.db
# A cleanup lasts only a few entries, so no running node can be caught with one.
go test ../../../../fsm -run TestFormat2HoldsACleanup -rewrite-format2
go test ../.. -run TestFormat2 -rewrite-format2
rm -r "$work"
