package job

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
)

// fanOut returns a tree of completed tasks that each used one token, with so many children at each level.
func fanOut(widths ...int) (tasks []*api.Delivery) {
	var add func(parent uint64, widths []int)
	add = func(parent uint64, widths []int) {
		for i := 0; len(widths) > 0 && i < widths[0]; i++ {
			id := uint64(len(tasks) + 1)
			tasks = append(tasks, &api.Delivery{
				Id: id, MessageId: id, ParentId: parent, Step: fmt.Sprint("t", id), Recipient: "q",
				State: api.DeliveryState_DELIVERY_STATE_COMPLETED, Usage: map[string]uint64{"tokens": 1},
			})
			add(id, widths[1:])
		}
	}
	add(0, widths)
	return tasks
}

func drawn(tasks []*api.Delivery) string {
	var text strings.Builder
	output.To(&text).Table(treeTable(tasks, false))
	return text.String()
}

func TestAFanOutIsFoldedAroundWhatWentWrong(t *testing.T) {
	tasks := fanOut(1, 20, 1)
	tasks[40].State = api.DeliveryState_DELIVERY_STATE_FAILED
	want := `TASK                         MESSAGE  TO  STATE         USAGE
t1                           1        q   completed     tokens 41
├─ t2                        2        q   completed     tokens 2
│  └─ t3                     3        q   completed     tokens 1
├─ t4                        4        q   completed     tokens 2
│  └─ t5                     5        q   completed     tokens 1
├─ t6                        6        q   completed     tokens 2
│  └─ t7                     7        q   completed     tokens 1
├─ t8                        8        q   completed     tokens 2
│  └─ t9                     9        q   completed     tokens 1
├─ t40                       40       q   completed     tokens 2
│  └─ t41                    41       q   failed        tokens 1
└─ … 15 more, with 15 below  -        -   30 completed  tokens 30
`
	if got := drawn(tasks); got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
}

func TestAJobOfAnyShapeFitsAScreenAndShowsItsFailure(t *testing.T) {
	for _, widths := range [][]int{{100_000}, {1, 200, 500}, {1, 4, 4, 4, 4, 4, 4, 4, 4}} {
		tasks := fanOut(widths...)
		last := tasks[len(tasks)-1]
		last.State = api.DeliveryState_DELIVERY_STATE_DEAD
		got := drawn(tasks)
		if strings.Count(got, "\n") > maxRows+1 || !strings.Contains(got, last.Step+" ") {
			t.Errorf("%v is too long, or hides %s:\n%s", widths, last.Step, got)
		}
	}
}
