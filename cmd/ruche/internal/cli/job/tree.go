package job

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/spf13/cobra"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/cmdline"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/session"
	"github.com/ruchehq/ruche/cmd/ruche/internal/cli/internal/view"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
	"github.com/ruchehq/ruche/cmd/ruche/internal/pages"
)

// A drawing is folded to about maxRows. A task with more than maxSiblings children shows only foldedSiblings of them.
const (
	maxRows        = 50
	maxSiblings    = 12
	foldedSiblings = 5
)

// node is a task with all that descends from it. The root has no task.
type node struct {
	task     *api.Delivery
	children []*node
	// total covers the task and its descendants.
	total tally
	// shown holds the children that get rows of their own.
	shown []*node
}

// tally adds up some tasks.
type tally struct {
	states map[api.DeliveryState]int
	usage  map[string]uint64
}

func newTally() tally {
	return tally{map[api.DeliveryState]int{}, map[string]uint64{}}
}

func (t tally) add(other tally) {
	for state, count := range other.states {
		t.states[state] += count
	}
	for name, amount := range other.usage {
		t.usage[name] = cmdline.Sum(t.usage[name], amount)
	}
}

func (t tally) size() (tasks int) {
	for _, count := range t.states {
		tasks += count
	}
	return tasks
}

func (t tally) stateList() string {
	return view.List(slices.Sorted(maps.Keys(t.states)), func(state api.DeliveryState) string {
		return fmt.Sprint(t.states[state], " ", output.Enum(state))
	})
}

// interest is lowest for the tasks that a reader wants to see first.
func (t tally) interest() int {
	order := []api.DeliveryState{
		api.DeliveryState_DELIVERY_STATE_DEAD, api.DeliveryState_DELIVERY_STATE_FAILED, api.DeliveryState_DELIVERY_STATE_DECLINED,
		api.DeliveryState_DELIVERY_STATE_EXPIRED, api.DeliveryState_DELIVERY_STATE_ACCEPTED, api.DeliveryState_DELIVERY_STATE_SUSPENDED,
		api.DeliveryState_DELIVERY_STATE_PENDING,
	}
	if i := slices.IndexFunc(order, func(state api.DeliveryState) bool { return t.states[state] > 0 }); i >= 0 {
		return i
	}
	return len(order)
}

func byAge(a, b *node) int {
	return cmp.Compare(a.task.Id, b.task.Id)
}

// treeOf puts each task under its parent, or at the top if the parent has been purged.
func treeOf(tasks []*api.Delivery) *node {
	root, byID := &node{total: newTally()}, map[uint64]*node{}
	for _, d := range tasks {
		byID[d.Id] = &node{task: d, total: newTally()}
	}
	// A child is younger than its parent, so going from the youngest finishes each total before it is used.
	for _, n := range slices.Backward(slices.SortedFunc(maps.Values(byID), byAge)) {
		n.total.add(tally{map[api.DeliveryState]int{n.task.State: 1}, n.task.Usage})
		slices.Reverse(n.children)
		parent := cmp.Or(byID[n.task.ParentId], root)
		parent.children = append(parent.children, n)
		parent.total.add(n.total)
	}
	slices.Reverse(root.children)
	return root
}

// unfold chooses the tasks that get rows. It follows the most interesting branch down first, until the rows run out.
func (n *node) unfold(rowsLeft *int, all bool) {
	chosen := slices.Clone(n.children)
	slices.SortStableFunc(chosen, func(a, b *node) int { return a.total.interest() - b.total.interest() })
	if !all {
		if len(chosen) > maxSiblings {
			chosen = chosen[:foldedSiblings]
		}
		if len(chosen) == 0 || len(chosen) >= *rowsLeft {
			return
		}
		*rowsLeft -= min(len(n.children), len(chosen)+1)
	}
	n.shown = slices.SortedFunc(slices.Values(chosen), byAge)
	for _, each := range chosen {
		each.unfold(rowsLeft, all)
	}
}

// draw adds the rows of a task's children. The top level has no branches.
func (n *node) draw(table *output.Table, indent string) {
	folded := len(n.shown) < len(n.children)
	branch := func(last bool) (own, below string) {
		switch {
		case n.task == nil:
			return "", ""
		case last:
			return indent + "└─ ", indent + "   "
		}
		return indent + "├─ ", indent + "│  "
	}
	for i, each := range n.shown {
		d, state := each.task, view.StateOf(each.task)
		if below := each.total.size() - 1; below > 0 && len(each.shown) == 0 {
			state += fmt.Sprintf(", with %d below", below)
		}
		own, below := branch(i == len(n.shown)-1 && !folded)
		table.Add(own+output.Brief(cmp.Or(view.NameOf(d), "-")), d.MessageId, d.Recipient, state, view.Amounts(each.total.usage))
		if len(each.shown) > 0 {
			each.draw(table, below)
		}
	}
	if folded {
		own, _ := branch(true)
		n.drawRest(table, own)
	}
}

// drawRest adds one row for the children that have none of their own, and for their descendants.
func (n *node) drawRest(table *output.Table, branch string) {
	rest, siblings := newTally(), len(n.children)-len(n.shown)
	for _, each := range n.children {
		if !slices.Contains(n.shown, each) {
			rest.add(each.total)
		}
	}
	label := fmt.Sprintf("%s… %d more", branch, siblings)
	if below := rest.size() - siblings; below > 0 {
		label += fmt.Sprintf(", with %d below", below)
	}
	table.Add(label, "", "", rest.stateList(), view.Amounts(rest.usage))
}

// treeTable draws a job's tasks. A row's usage includes that of the task's descendants.
func treeTable(tasks []*api.Delivery, all bool) output.Table {
	root, table := treeOf(tasks), output.Table{{"TASK", "MESSAGE", "TO", "STATE", "USAGE"}}
	root.unfold(new(maxRows), all)
	root.draw(&table, "")
	return table
}

func jobShowCmd(s *session.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "show JOB",
		Short: "Show a job's outcome and usage, and draw its tree of tasks",
		Long: `Show a job's outcome, its usage against its budget, and its tasks under those that spawned
them. A row's usage includes all that is below it. A large job is folded: tasks that went
wrong or are running get rows first, and the rest are counted.

It also says what keeps ready tasks from starting: a pause, a cool-down, or a queue with no worker.

--json gives the job alone. With --all it gives "deliveries" too, each with its "parentId".`,
		Example: "  ruche job show nightly\n  ruche job show nightly --all\n  ruche job show nightly --json",
	}
	all := cmd.Flags().Bool("all", false, "give every task a row")
	return jobVerbCmd(s, cmd, func(ctx context.Context, c *client.Client, req *api.GetJobRequest) error {
		res, err := c.GetJob(ctx, req)
		if err != nil || s.JSON && !*all {
			return s.Reply(res, err, nil)
		}
		mostPages := 250
		if *all {
			mostPages = math.MaxInt
		}
		tasks, err := pages.First(ctx, mostPages, c.ListDeliveries,
			&api.ListDeliveriesRequest{Job: req.Job, Agent: req.Sender, All: true, Limit: 1000})
		reply := map[string]any{"header": res.Header, "job": res.Job, "deliveries": output.Items(tasks.GetDeliveries())}
		return s.Reply(reply, err, func() {
			showJob(s, res.Job)
			for _, each := range obstaclesTo(ctx, s, c, tasks.Deliveries) {
				s.Out.Line("%s", each.advice)
			}
			if len(tasks.Deliveries) > 0 {
				s.Out.BlankLine()
				s.Out.Table(treeTable(tasks.Deliveries, *all))
			}
			if tasks.NextPageToken != "" {
				s.Out.Line("The tree covers only the first %d tasks; --all draws them all.", len(tasks.Deliveries))
			}
		})
	})
}
