package api

// The features that a client must find in [DescribeResponse] before it relies on them. They come with feature level 2.
const (
	// [CommitRequest] takes a submission, which keeps a job open.
	FeatureJobSubmissions = "job-submissions"
	// [RequeueRequest] takes states, and can requeue work that is not dead.
	FeatureRequeueStates = "requeue-states"
	// [SetLimitsRequest] applies to meta.swarm.
	FeatureSwarmLimits = "swarm-limits"
	// [EnrolRequest] takes ephemeral.
	FeatureEphemeralAgents = "ephemeral-agents"
	// [FinishRequest] takes OUTCOME_DEAD, and a hand-back with a delay or a reason.
	FeatureRecoverableOutcomes = "recoverable-outcomes"
	// [Resource] takes file and ignore_case.
	FeaturePathOptions = "path-options"
	// An enrolled agent may send [RetireRequest].
	FeatureRetire = "retire"
	// Tasks can spawn children, suspend and get inputs, and messages carry headers.
	FeatureTaskTrees = "task-trees"
	// [ProgressRequest] takes a memo.
	FeatureMemos = "memos"
	// Fairness keys, throttles, cool-downs and paused queues.
	FeatureFlowControl = "flow-control"
	// Tasks report usage, and [SetJobRequest] sets budgets.
	FeatureBudgets = "budgets"
	// [SetScheduleRequest] works, and [SendRequest] takes a run time.
	FeatureSchedules = "schedules"
	// [TakeRequest] takes several queues.
	FeatureTakeQueues = "take-queues"
	// Messages and writes can be searched, and [GetRequest] takes a revision.
	FeatureHistory = "history"
	// Messages and results carry attachments.
	FeatureAttachments = "attachments"
	// Tasks have output, which [AppendOutputRequest] adds to.
	FeatureOutput = "output"
	// Messages and jobs carry trace context, and a [Delivery] says how long it was queued and throttled.
	FeatureTracing = "tracing"
)
