package fsm

import (
	"fmt"
	"runtime"
	"testing"

	"github.com/ruchehq/ruche/api"
)

func TestLargeResultsDoNotMakeTheirMessageCostly(t *testing.T) {
	const workers = 80
	w := newWorld(t)
	w.addAgents("", "ann", "boss")
	w.must(fmt.Sprintf("operator UpdateAgent name=boss addGrants={action=review pattern=agent:w%d}", workers+9))
	for i := range workers {
		w.addAgents("groups=team", fmt.Sprint("w", i+10))
	}
	w.must("ann Send to=group:team work=true job=j step=s")
	for i := range workers {
		w.must(fmt.Sprintf("w%d Take -> $d=id $f=fence", i+10))
		w.must(fmt.Sprintf("w%d Finish deliveryId=$d fence=$f outcome=failed result=x*1000000", i+10))
	}
	for _, call := range []string{"boss SearchMessages", "ann Send to=group:team work=true job=j step=s", "ann Requeue job=j"} {
		if result := w.bounded(call); result.Err != nil || result.Cost > 2*commandSoftLimit {
			t.Errorf("%s cost %d: %v", call, result.Cost, result.Err)
		}
	}
	w.drain()
	if left := w.m.uploaded.Len(); left != 0 {
		t.Errorf("%d results have outlived the requeue", left)
	}
}

func TestATakeDoesNotReadALargeInputForEachOfItsTasks(t *testing.T) {
	const tasks, size = 100, 1_000_000
	w := newWorld(t)
	w.addAgents("", "ann")
	w.must("ann Send to=queue:plan -> $plan=messageId")
	w.must("ann Take queue=plan -> $d=id $f=fence")
	w.must(fmt.Sprint("ann Finish deliveryId=$d fence=$f outcome=completed result=x*", size))
	w.repeat("ann Commit", tasks, tasks, always("{send={to=queue:q after=$plan withInputs=true}}"))
	w.must(fmt.Sprintf("ann Take queue=q limit=%d -> $d=%d.id $f=%[2]d.fence", tasks, tasks-1))
	w.must("ann Progress deliveryId=$d fence=$f memo={name=m value=v}")
	w.advance(day)
	w.advance(day)

	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	taken := w.must(fmt.Sprint("ann Take queue=q limit=", tasks)).(*api.TakeResponse).Deliveries
	runtime.ReadMemStats(&after)
	if allocated := after.TotalAlloc - before.TotalAlloc; len(taken) != tasks || allocated > tasks*size/2 {
		t.Fatalf("taking %d tasks allocated %d bytes", len(taken), allocated)
	}
	last := taken[tasks-1]
	inputs := w.must(fmt.Sprintf("ann ListInputs deliveryId=%d pageToken=%q", last.Id, last.InputsPageToken)).(*api.ListInputsResponse).Inputs
	memos := w.must(fmt.Sprintf("ann ListMemos deliveryId=%d pageToken=%q", last.Id, last.MemosPageToken)).(*api.ListMemosResponse).Memos
	if last.InputsPageToken == "" || last.MemosPageToken == "" || len(inputs) != 1 || len(inputs[0].Result) != size || len(memos) != 1 {
		t.Errorf("%v led to %d inputs and %d memos", last, len(inputs), len(memos))
	}
}

func TestASearchGetsPastThousandsOfHiddenMessages(t *testing.T) {
	w := newWorld(t)
	w.addAgents("", "ann", "bob")
	w.must("bob Send to=bob")
	w.repeat("ann Commit", 4000, 1000, always("{send={to=ann}}"))
	var pages, found int
	for token := ""; pages == 0 || token != ""; pages++ {
		result := w.bounded(fmt.Sprintf("bob SearchMessages pageToken=%q", token))
		if result.Err != nil || result.Cost > readSoftLimit {
			t.Fatalf("a page cost %d: %v", result.Cost, result.Err)
		}
		page := answerOf("SearchMessages", result).(*api.SearchMessagesResponse)
		token, found = page.NextPageToken, found+len(page.Messages)
	}
	if pages < 2 || found != 1 {
		t.Errorf("%d pages had %d messages", pages, found)
	}
}

func TestALongHistoryOfAKeyIsPurgedInSeveralCalls(t *testing.T) {
	const writes = 20
	w := newWorld(t)
	w.labels["$k"] = 0
	for range writes {
		w.must("operator Put key=k value=x*1000000 parent=$k -> $k=revision")
	}
	first := w.must("operator Purge key=k").(*api.PurgeResponse)
	w.must("operator Put key=k value=later parent=$k -> $k=revision $later=revision")
	w.must("operator Put key=k value=latest parent=$k")
	second := w.must("operator Purge key=k pageToken=" + first.NextPageToken).(*api.PurgeResponse)
	if first.Purged+second.Purged != writes || second.NextPageToken != "" {
		t.Errorf("the calls gave %v and %v", first, second)
	}
	w.must("operator Get key=k revision=$later")
}

func TestRepeatedStepsDoNotUseUpACallersUploads(t *testing.T) {
	w := newWorld(t)
	w.addAgents("", "ann")
	for range maxUploads + 2 {
		w.must("ann UploadAttachment data=x last=true")
		w.must("ann Send to=queue:q job=j step=s attachments={name=f digest=%x}")
	}
	for range maxUploads {
		w.must("ann UploadAttachment data=y last=true")
	}
	if err := w.try("ann UploadAttachment data=y last=true").Err; err.GetReason() != api.ReasonQuotaExceeded {
		t.Errorf("an upload past the limit gave %v", err)
	}
}
