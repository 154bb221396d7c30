package bridge

import (
	"encoding/json"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// callTime bounds a call well inside the minute after which hosts give up.
const callTime = 20 * time.Second

// tool is one row of [tools].
type tool struct {
	*mcp.Tool
	time time.Duration
	// bind checks the arguments, before the call touches the cluster.
	bind func(json.RawMessage) (func(*turn) error, error)
}

// tools begins with status. Every word here is in each model's context, so a test holds the list to 10 KB.
func tools() []tool {
	wait := define("wait", (*turn).wait,
		"Wait for a message, new work, news of tasks that you assigned, or paths to come free. Returns at once if there is some already.")
	wait.time = longestWait + 10*time.Second
	put := define("put", (*turn).put,
		"Write or delete a key of the shared state, if nobody has changed it since you read it. "+
			"A write that loses is kept as a conflict. Also resolves conflicts.")
	put.Annotations.DestructiveHint = new(true)
	send := define("send", (*turn).send, "Send a message to other agents, or reply. To have work done, use assign.")
	assign := define("assign", (*turn).assign, "Create a task for another agent. Its result comes to you as a message.")
	send.Annotations.IdempotentHint, assign.Annotations.IdempotentHint = false, false
	return []tool{
		define("status", (*turn).status,
			"Who you are, your tasks and claims, unread messages, ready work, the other agents, and anything that you have lost. "+
				"Call it first, and after losing context."),
		send,
		define("read", (*turn).read,
			"With no arguments, read your unread messages. With id, show a message, task or conflict in full. With key, get shared state."),
		define("list", (*turn).list, "List previews, a page at a time."),
		assign,
		define("take", (*turn).take,
			"Take a task, and get its full text. It stays yours until update_task ends it. "+
				"With no id: the task that you already hold, or else the next that is ready."),
		define("update_task", (*turn).updateTask,
			"Report on a task that you hold (progress, complete, fail, hand_back), refuse one that was given to you (decline), "+
				"or manage one that you assigned (cancel; requeue once it has ended uncompleted)."),
		define("claim", (*turn).claim,
			"Claim paths before you edit them: all or none. They stay yours until you release them."),
		define("release", (*turn).release, "Give up claims."),
		put,
		wait,
		define("request_authority", (*turn).requestAuthority,
			"After a FORBIDDEN, ask a person for the grant. Asking grants nothing, and no agent can approve it."),
	}
}

func define[Args any](name string, run func(*turn, Args) error, description string) tool {
	form := formOf[Args]()
	return tool{
		Tool: &mcp.Tool{
			Name: name, Description: description, InputSchema: form.schema(),
			Annotations: &mcp.ToolAnnotations{IdempotentHint: true, DestructiveHint: new(false), OpenWorldHint: new(false)},
		},
		time: callTime,
		bind: func(raw json.RawMessage) (func(*turn) error, error) {
			var args Args
			err := form.decode(name, raw, &args)
			return func(t *turn) error { return run(t, args) }, err
		},
	}
}
