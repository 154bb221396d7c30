//go:build system

package fsm

import (
	"fmt"
	"testing"
)

func TestSystemAnA2ATaskWithManyQuestionsKeepsToTheBudget(t *testing.T) {
	w := newWorld(t)
	w.addAgents("", "a", "b")
	w.must("a Send to=queue:q headers={a2a-message-id=m} -> $task=messageId $root=id")
	w.must("b Take queue=q -> $f=fence")
	w.repeat("b Commit", 10_000, 250, func(int) string { return "{send={to=a work=true parentFence=$f}}" })
	// The first message is the task.
	questions := w.m.messages.Keys()[1:]
	for _, text := range []string{
		fmt.Sprint("b Finish deliveryId=$root fence=$f outcome=suspended waitFor=", questions),
		"a AnswerA2ATask recipient=queue:q taskId=$task text=x",
		"a GetA2ATask recipient=queue:q taskId=$task withContent=true historyLength=200",
		"a Cancel messageId=$task",
	} {
		if err := w.bounded(text).Err; err != nil {
			t.Fatalf("%.80s got %v", text, err)
		}
	}
	w.drainBounded()
}
