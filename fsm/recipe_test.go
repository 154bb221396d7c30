package fsm

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/internal/store"
)

// recipe is a request that stands a fair chance, written as in a story.
// (a|b) is a choice, and a label is one of those that aim sets.
type recipe struct {
	weight int
	fields string
}

const (
	someAgent  = "(a|b|c)"
	someText   = "(x|y|x*150)"
	someFile   = "{name=f digest=(%x|%x|%xy) (|messageId=$message)}"
	someFiles  = "(||||attachments=" + someFile + ")"
	someGrant  = "action=(review|write|take|claim) pattern=(*|key:k1|agent:a|path:s)"
	someLease  = "(|leaseId=$lease)"
	someJob    = "job=(j|j|k)"
	someStep   = "(s|t|u|v)"
	sendFields = "to=(a|b|c|group:team|[a b]|d|queue:q|queue:q|queue:q|[queue:r a]) body=(" + someText + "|z*1100) " + someFiles +
		" (|work=true|work=true maxAttempts=1|work=true maxAttempts=(1|2) priority=(1|-1) (|attemptTimeout=2s) (|backoff=0s))" +
		" (||||delay=2s|expiresIn=(3s|1m)) (|||||||proposeKey=k1) (||after=$message|after=[$message $other])" +
		" (|" + someJob + "|" + someJob + " step=" + someStep + " (||afterSteps=" + someStep + "))"
	someUsage      = "(||usage={tokens=(1|2)})"
	someThrottle   = "(t|u)"
	throttleFields = "name=" + someThrottle + " (concurrency=(1|2)|rate=(1|2|3) per=(2s|5s)|concurrency=1 rate=2 per=5s) (|perKey=true)"
	scheduleFields = "name=(s|s|t) cron=(@daily|@hourly) send={to=(queue:q|b) work=true} (|overlap=allow)"
	takeFields     = "(|queue=q|queue=q|queue=r|queues=[r q]|deliveryId=$delivery) (|limit=2) (|ttl=2s)"
	endFields      = "deliveryId=$work fence=$fence " +
		"outcome=(completed result=x|completed result=x attachments=" + someFile + "|completed|completed|failed|handed_back|retry|" +
		"retry result=x retryAfter=0s|handed_back retryAfter=2s|dead result=x|suspended waitTimeout=2s) " + someUsage
	progressFields = "deliveryId=$work fence=$fence (|checkpoint=" + someText + ") (|note=n) (|memo={name=(m|n) value=(x|x|y)}) " + someUsage
	someResource   = "(name:n|name:m|path:s|path:s/*.go|path:s/a.go|path:s/a*|path:s/t/b.md|path:**/*.md|path:t|path:?/b.md)"
	pathOptions    = "resource=(path:t|path:S/A.go|path:s/Makefile) (|file=true) (|ignoreCase=true)"
	claimFields    = "resources=[{resource=" + someResource + " (|shared=true)} (|||{resource=" +
		someResource + "}|{" + pathOptions + "})] (|ttl=2s)"
	workloadFields = "(||swarm=green) workload={record=(r|s) agents=[{name=" + someAgent + " tokenHash=#i (|groups=team) authority={" +
		someGrant +
		"}} (|{name=e tokenHash=#j})] (|throttles={" + throttleFields + "} (|queues={queue=q throttles=t}))" +
		" (|schedules={" + scheduleFields + "})} consent={(|approveAuthority=true) (||||prune=true)}"
	writeK1 = "key=k1 parent=($k1|$k1|0) (||supersedes=$conflict)"
	writeK2 = "key=k2 parent=($k2|$k2|$k1)"
)

// recipes must have every operation. The random requests of wild need no help.
var recipes = map[string]recipe{
	"Describe":              {1, ""},
	"GetCaller":             {1, ""},
	"ListAgents":            {1, "(|group=team|limit=1|prefix=a|stalledFor=1s)"},
	"GetWorkload":           {1, ""},
	"Enrol":                 {4, "tokenHash=(#e|#f|#g|#a) (|name=w-x) (|ephemeral=true|ephemeral=true)"},
	"Retire":                {1, ""},
	"RequestAuthority":      {2, someGrant},
	"ListAuthorityRequests": {1, "(|all=true)"},

	"OpenLease":  {6, "ttl=(2s|1m) (|takeover=$lease|takeover=$lease inherit=true)"},
	"RenewLease": {2, "leaseId=$lease"},
	"CloseLease": {2, "leaseId=$lease"},
	"ListLeases": {1, "(|limit=1)"},

	"Send":          {24, sendFields},
	"Fetch":         {4, "(|limit=1|wait=1s|afterSequence=0)"},
	"Mark":          {5, "deliveryIds=$delivery state=(read|acknowledged) (|advanceCursor=true)"},
	"AdvanceCursor": {3, "sequence=(0|1|2|3)"},
	"GetMessage":    {3, "messageId=$message"},
	"ListDeliveries": {1, "(|sent=true|all=true|agent=a|queue=q|job=j|held=true|wholeSwarm=true|blockedBy=$message|blocking=$message)" +
		" (|state=dead|state=blocked|state=accepted|state=pending|state=suspended) (|asCounted=true)"},
	"Take":     {24, takeFields + " (|wait=1s) " + someLease},
	"Finish":   {20, endFields},
	"Progress": {6, progressFields},
	"Decline":  {6, "deliveryId=$delivery (|reason=r)"},
	"Cancel":   {3, "(deliveryId=$delivery|messageId=$message|messageId=$message|" + someJob + "|queue=r)"},
	"Requeue":  {6, "(deliveryId=$delivery|messageId=$message|" + someJob + "|queue=q) (||states=[cancelled expired failed])"},
	"Preempt":  {6, "deliveryId=$work (|fence=$fence)"},
	"Purge":    {2, "(" + someJob + "|queue=q|key=k1)"},
	"CloseJob": {1, someJob},

	"SearchMessages": {3, "(|agent=" + someAgent + " (|otherAgent=b)) (|job=j|queue=q) (||state=completed|state=dead) (||text=X) (|limit=1)"},
	"SearchWrites":   {2, "(|agent=a) (|key=k1|keyPrefix=k) (||text=x) (|limit=1)"},
	"AppendOutput":   {5, "deliveryId=$work fence=$fence text=(x|é|xyz) (|attemptOffset=(0|1))"},
	"ReadOutput":     {3, "deliveryId=$work (|offset=1) (|wait=1s)"},

	"GetA2ATask":    {2, "recipient=queue:q taskId=$task (|withContent=true historyLength=3|seenRevision=$now wait=1s)"},
	"ListA2ATasks":  {1, "recipient=queue:q (|correlationId=x) (|state=working) (|limit=1)"},
	"AnswerA2ATask": {2, "recipient=queue:q taskId=$task text=" + someText},

	"UploadAttachment": {8, "(data=x last=true|data=x last=true|data=x|uploadId=$upload offset=1 data=y last=true)"},
	"CancelUpload":     {3, "uploadId=$upload"},
	"ReadAttachment":   {3, "messageId=$carrier digest=(%x|%x|%xy) (|offset=1)"},

	"GetJob":      {2, someJob + " (|wait=1s)"},
	"ListJobs":    {1, "(|limit=1|paused=true)"},
	"ListResults": {2, someJob + " afterRevision=(0|$now) (|wait=1s)"},
	"ListQueues":  {1, "(|limit=1|prefix=q)"},

	"SetJob":       {1, someJob + " (budget={tokens=(0|2|9)}|paused=(true|false|false)|maxDepth=1|maxTasks=2)"},
	"ListInputs":   {3, "deliveryId=$work (|limit=1)"},
	"ListChildren": {3, "deliveryId=$work (|limit=1)"},
	"ListMemos":    {3, "deliveryId=$work (|name=m)"},

	"SetThrottle":    {2, throttleFields},
	"RemoveThrottle": {2, "name=" + someThrottle},
	"ListThrottles":  {1, "(|limit=1)"},
	"SetQueue":       {1, "queue=(q|q|r) (paused=(true|false|false)|throttles=(t|u|[t u])|throttles=t|clearThrottles=true)"},
	"CoolDown":       {2, "(throttle=" + someThrottle + "|queue=q) (duration=2s|duration=2s|reopen=true)"},
	"SetSchedule":    {2, scheduleFields},
	"PauseSchedule":  {2, "name=s (|paused=true)"},
	"RemoveSchedule": {1, "name=s"},
	"ListSchedules":  {1, "(|limit=1)"},
	"PlanSchedule":   {3, "plan=$plan nextMs=($soon|$soon|0)"},

	"Claim":      {12, claimFields + " (|wait=1s) " + someLease},
	"Release":    {4, "fence=$claim"},
	"ListClaims": {1, "(|agent=a|resource=" + someResource + ")"},

	"Get":             {2, "key=(k1|k2) (|revision=($message|$now-2))"},
	"ListKeys":        {1, "(|values=true|limit=1)"},
	"Put":             {8, "(" + writeK1 + "|" + writeK2 + ") (||||discardOnConflict=true) value=" + someText},
	"Delete":          {3, "(" + writeK1 + "|" + writeK2 + ")"},
	"ListConflicts":   {1, "(|key=k1|all=true)"},
	"GetConflict":     {1, "conflictId=$conflict"},
	"ResolveConflict": {4, "conflictId=$conflict resolution=(keep|take|merge value=z) parent=($k1|$k2)"},
	"Commit": {8, someLease + " (||submission={" + someJob + " name=(x|y) (|last=true)}) steps=[(|{finish={" +
		endFields + "}}) (|{put={" + writeK1 + "}}) (|{send={" +
		sendFields + "}}) (|{take={" + takeFields + "}}) (|{delete={" + writeK2 + "}}|{finish={" + endFields + "}})" +
		" (|||{claim={" + claimFields + "}}|{release={fence=$claim}}|{progress={" + progressFields + "}})]"},
	"GetReceipt": {2, "idempotencyKey=(i|j)"},
	"ListEvents": {1, "afterRevision=(0|$message|$now) (|wait=1s)"},

	"GetSummary":   {1, ""},
	"CreateSignIn": {2, "codeHash=(#spare|#code|#a)"},
	"SignIn":       {5, "tokenHash=(#browser|#browser|#a)"},
	"SignOut":      {4, ""},

	"CreateSwarm":         {1, "(name=(red|blue)|ttl=2s)"},
	"RemoveSwarm":         {2, "(name=red confirm=red|name=_scratch-1)"},
	"PlanWorkload":        {1, workloadFields},
	"ApplyWorkload":       {2, workloadFields},
	"NoteBackup":          {1, ""},
	"ListSwarms":          {1, ""},
	"AddAgent":            {1, "name=d tokenHash=#d (|groups=team)"},
	"UpdateAgent":         {1, "name=" + someAgent + " (addGroups=team|removeGroups=team|removeGrants={action=take pattern=*})"},
	"RevokeAgent":         {1, "name=(b|c|d) (|remove=true)"},
	"CreateEnrolment":     {2, "tokenHash=(#enrolment|#spare) namePrefix=w- (|count=1|ttl=2s)"},
	"ListEnrolments":      {1, ""},
	"RevokeEnrolment":     {1, "enrolmentId=$enrolment"},
	"ForceRelease":        {4, "fence=$anyClaim reason=r"},
	"DecideAuthority":     {1, "requestId=$request state=(approved|denied)"},
	"SetLimits":           {2, "limits={" + someLimit + "} (||swarm=default (|||followCluster=true))"},
	"AdmitTokens":         {1, ""},
	"EndClaimWait":        {1, "ticket=$ticket"},
	"CreateInvite":        {1, "secretHash=(#invite|#spare)"},
	"GetStatus":           {1, ""},
	"Join":                {1, "node={id=(n2|n3) name=n2 url=u peerAddr=p level=2}"},
	"AdmitNode":           {1, "node={id=(n2|n3) name=n2 url=u peerAddr=p level=2} (|replaces=n2|replaces=n3)"},
	"RotateToken":         {2, "name=(d|extra) tokenHash=(#g|#h|#a) (|grace=2s)"},
	"RemoveNode":          {3, "node=(n2|n4|n9)"},
	"TransferCoordinator": {1, "(|node=n1)"},
	"VerifyReplicas":      {1, ""},
	"RaiseLevel":          {1, ""},
	"Backup":              {1, ""},
	"UpdateNode":          {1, "node={id=(n1|n2) url=(u|v) peerAddr=p level=2}"},
	"RotateCA":            {1, "(||finish=true)"},
	"AdvanceCARotation":   {2, "membership=$membership (||next={hash=new})"},
	"SetOperator":         {1, "tokenHash=(#operator|#a)"},
}

const someLimit = "(stateBytes=6000 bodyBytes=200|stateBytes=100000|historyBytes=6000 bodyBytes=200|" +
	"receiptBytes=600|eventBytes=500|callBytes=1500|openConflicts=1|recipients=1|retention=3s|minRetention=0s|receiptRetention=5s)"

var choicePattern = regexp.MustCompile(`\([^()]*\)`)

// choose resolves each choice in a recipe, innermost first.
func choose(text string, pick func(n int) int) string {
	for choicePattern.MatchString(text) {
		text = choicePattern.ReplaceAllStringFunc(text, func(choice string) string {
			options := strings.Split(choice[1:len(choice)-1], "|")
			return options[pick(len(options))]
		})
	}
	return text
}

// aim points the recipes' labels at things that exist, the caller's own where that matters.
func (w *world) aim(caller string, pick func(n int) int) {
	self := name{defaultSwarm, caller}
	if swarm, agent, ok := strings.Cut(caller, "/"); ok {
		self = name{swarm, agent}
	}
	oneOf := func(ids []uint64) uint64 {
		if len(ids) == 0 {
			return 1
		}
		return ids[pick(len(ids))]
	}
	var deliveries, work, fences, claims []uint64
	hold := func(id, fence uint64, times int) {
		work, fences = append(work, slices.Repeat([]uint64{id}, times)...), append(fences, slices.Repeat([]uint64{fence}, times)...)
	}
	for id, d := range w.m.deliveries.All {
		if d.Swarm != self.swarm || d.Recipient != self.local && queueOf(d.Recipient) == "" {
			continue
		}
		deliveries = append(deliveries, id)
		// Ended attempts too, for repeats and late results.
		for _, attempt := range append([]*store.Attempt{{Fence: d.Fence, Agent: d.Holder}}, d.History...) {
			if attempt.Fence != 0 && attempt.Agent == self.local {
				hold(id, attempt.Fence, 1)
			}
		}
		if d.State == stateAccepted && d.Holder == self.local {
			hold(id, d.Fence, 8)
		}
	}
	for fence, claim := range w.m.claims.All {
		if w.m.leases.Get(claim.LeaseId).Agent == self.local {
			claims = append(claims, fence)
		}
	}
	var carriers, tasks []uint64
	for _, d := range w.m.deliveries.All {
		if d.A2ATask != nil && !hasEnded(d) {
			tasks = append(tasks, d.MessageId)
		}
	}
	for id, message := range w.m.messages.All {
		if len(message.Attachments) > 0 {
			carriers = append(carriers, id)
		}
	}
	w.labels = labels{
		"$upload": oneOf(w.m.uploadsOf.IDs(self)), "$carrier": oneOf(carriers), "$task": oneOf(tasks),
		"$last": slices.Max(append(w.m.messages.Keys(), 1)), "$plan": w.m.unplanned.First(noOwner{}).Rank,
		"$membership": w.m.root.Membership,
		"$soon":       uint64(w.wall.UnixMilli() + 2000),
		"$ticket":     oneOf(w.m.waiters.Keys()),
		"$lease":      oneOf(w.m.leasesOf.IDs(self)), "$delivery": oneOf(deliveries), "$work": 1, "$fence": 1,
		"$message": oneOf(w.m.messages.Keys()), "$other": oneOf(w.m.messages.Keys()),
		"$claim": oneOf(claims), "$anyClaim": oneOf(w.m.claims.Keys()), "$enrolment": oneOf(w.m.enrolments.Keys()),
		"$conflict": oneOf(w.m.conflicts.Keys()), "$request": oneOf(w.m.requests.Keys()),
		"$k1": w.m.entries.Get(join(self.swarm, "k1")).GetRevision(),
		"$k2": w.m.entries.Get(join(self.swarm, "k2")).GetRevision(),
	}
	if len(work) > 0 {
		i := pick(len(work))
		w.labels["$work"], w.labels["$fence"] = work[i], fences[i]
	}
}

// callerOf returns someone who may call an operation.
func callerOf(op *operation, pick func(n int) int) string {
	if op.name == "SignOut" {
		return "browser"
	}
	if op.name == "Retire" {
		return choose("(enrolled|enrolled|e|a)", pick)
	}
	switch op.caller {
	case codeOnly:
		return "code"
	case operatorOnly:
		return "operator"
	case inviteOnly:
		return "invite"
	case memberOnly:
		return "node:n1"
	case enrolmentOnly:
		return "enrolment"
	case agentOnly:
		return choose("(a|a|a|a|b|b|b|c|red/a|_scratch-1/a|e)", pick)
	default:
		return choose("(a|a|a|b|b|c|red/a|operator)", pick)
	}
}

// addCallers adds the callers that the recipes use, and a request to decide.
func (w *world) addCallers() {
	w.must("operator CreateSwarm ttl=300h")
	w.must("operator CreateSwarm name=red")
	w.addAgents("groups=team", "a", "b", "c", "red/a", "_scratch-1/a")
	w.must("operator UpdateAgent name=a addGrants={action=review pattern=*}")
	w.must("operator CreateInvite secretHash=#invite")
	w.must("operator CreateEnrolment tokenHash=#enrolment namePrefix=w- count=2")
	w.must("a CreateSignIn codeHash=#code")
	w.must("code SignIn tokenHash=#browser")
	w.must("a RequestAuthority action=read pattern=key:k1")
}

var wildTexts = []string{
	"", "a", "b", "k1", "k2", "red", "group:team", "group:", "*", "key:*", "7", "\x00", "é", strings.Repeat("w", 2000),
	"q", "j", "s", "queue:q", "queue:", "name:n", "path:s", "path:**", "path:/", "path:é?",
}

// fillRandomly sets some of a message's fields to random values, valid or not.
func fillRandomly(m protoreflect.Message, revision uint64, pick func(n int) int) {
	for i := range m.Descriptor().Fields().Len() {
		field := m.Descriptor().Fields().Get(i)
		// The model follows calls, so they must be numbered as a client would. Meta is rare, or little would get past it.
		if field.Name() == "call" || field.Name() == "meta" && pick(4) > 0 || pick(3) == 0 {
			continue
		}
		if field.IsMap() {
			key := protoreflect.ValueOf(wildTexts[pick(len(wildTexts))]).MapKey()
			m.Mutable(field).Map().Set(key, wildValue(field.MapValue(), protoreflect.Value{}, revision, pick))
			continue
		}
		if !field.IsList() {
			m.Set(field, wildValue(field, m.NewField(field), revision, pick))
			continue
		}
		list := m.Mutable(field).List()
		for range 1 + pick(3) {
			list.Append(wildValue(field, list.NewElement(), revision, pick))
		}
	}
}

func wildValue(field protoreflect.FieldDescriptor, empty protoreflect.Value, revision uint64, pick func(int) int) protoreflect.Value {
	number := []uint64{0, 1, 2, 1 << 31, 1 << 63, math.MaxUint64}[pick(6)]
	if pick(2) == 0 {
		number = uint64(pick(int(revision) + 2))
	}
	switch field.Kind() {
	case protoreflect.StringKind:
		return protoreflect.ValueOf(wildTexts[pick(len(wildTexts))])
	case protoreflect.BoolKind:
		return protoreflect.ValueOf(true)
	case protoreflect.Uint64Kind:
		return protoreflect.ValueOf(number)
	case protoreflect.Uint32Kind:
		return protoreflect.ValueOf(uint32(number))
	case protoreflect.Int64Kind:
		return protoreflect.ValueOf(int64(number))
	case protoreflect.Int32Kind:
		return protoreflect.ValueOf(int32(number))
	case protoreflect.EnumKind:
		return protoreflect.ValueOf(protoreflect.EnumNumber(pick(field.Enum().Values().Len() + 1)))
	case protoreflect.MessageKind:
		if duration, ok := empty.Message().Interface().(*durationpb.Duration); ok {
			duration.Seconds = int64(number)
		} else {
			fillRandomly(empty.Message(), revision, pick)
		}
		return empty
	case protoreflect.BytesKind:
		return protoreflect.ValueOf([]byte(wildTexts[pick(len(wildTexts))]))
	default:
		panic(fmt.Sprintf("no wild value for %s", field.FullName()))
	}
}
