package bridge

import (
	"encoding/json"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// callTimeout is well below the minute after which hosts abandon a call.
const callTimeout = 20 * time.Second

// tool is one row of [tools].
type tool struct {
	*mcp.Tool
	timeout time.Duration
	// bind checks the arguments, before the call touches the cluster.
	bind func(json.RawMessage) (func(*toolCall) error, error)
}

// tools begins with status. Every word here is in each model's context, so a test holds the list to 10 KB.
func tools() []tool {
	wait := define("wait", (*toolCall).wait,
		"Wait for a message, new work, news of tasks that you assigned, or paths to come free. Returns at once if there is some already.")
	wait.timeout = maxWait + 10*time.Second
	put := define("put", (*toolCall).put,
		"Write or delete a key of the shared state, if nobody has changed it since you read it. "+
			"A write that loses is kept as a conflict. Also resolves conflicts.")
	put.Annotations.DestructiveHint = new(true)
	send := define("send", (*toolCall).send, "Send a message to other agents, or reply. To have work done, use assign.")
	assign := define("assign", (*toolCall).assign, "Create a task for another agent. Its result comes to you as a message.")
	send.Annotations.IdempotentHint, assign.Annotations.IdempotentHint = false, false
	return []tool{
		define("status", (*toolCall).status,
			"Who you are, your tasks and claims, unread messages, ready work, the other agents, and anything that you have lost. "+
				"Call it first, and after losing context."),
		send,
		define("read", (*toolCall).read,
			"With no arguments, read your unread messages. With id, show a message, task or conflict in full. With key, get shared state."),
		define("list", (*toolCall).list, "List previews, a page at a time."),
		assign,
		define("take", (*toolCall).take,
			"Take a task, and get its full text. It stays yours until update_task ends it. "+
				"With no id: the task that you already hold, or else the next that is ready."),
		define("update_task", (*toolCall).updateTask,
			"Report on a task that you hold (progress, complete, fail, hand_back), refuse one that was given to you (decline), "+
				"or manage one that you assigned (cancel; requeue once it has ended uncompleted)."),
		define("claim", (*toolCall).claim,
			"Claim paths before you edit them: all or none. They stay yours until you release them."),
		define("release", (*toolCall).release, "Give up claims."),
		put,
		wait,
		define("request_authority", (*toolCall).requestAuthority,
			"After a FORBIDDEN, ask a person for the grant. Asking grants nothing, and no agent can approve it."),
	}
}

func define[Args any](name string, run func(*toolCall, Args) error, description string) tool {
	form := argsOf[Args]()
	return tool{
		Tool: &mcp.Tool{
			Name: name, Description: description, InputSchema: form.schema(),
			Annotations: &mcp.ToolAnnotations{IdempotentHint: true, DestructiveHint: new(false), OpenWorldHint: new(false)},
		},
		timeout: callTimeout,
		bind: func(raw json.RawMessage) (func(*toolCall) error, error) {
			var args Args
			err := form.decode(name, raw, &args)
			return func(t *toolCall) error { return run(t, args) }, err
		},
	}
}
