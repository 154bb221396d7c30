package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ruchehq/ruche/api"
)

const (
	// A round of tasks is sent and then finished, so little is live at any time.
	tasksInRound = 10_000
	tasksInJob   = 100
	// The senders take turns by round, so a search for any but the last must pass over the others' tasks.
	pastSenders = 20
	pastWorkers = 4
	pastQueue   = "past"
	searchLimit = 50
)

// past makes a history of finished tasks, each with a receipt, and knows enough about it to check a search.
type past struct {
	*ruche
	senders []*agent
	worker  *agent
	tasks   int
	// sentBy holds, for each round, a time by which all of it had been sent.
	sentBy []time.Time
}

func newPast(ctx context.Context, r *ruche) (p *past, err error) {
	p = &past{ruche: r, senders: make([]*agent, pastSenders)}
	for i := range p.senders {
		p.senders[i], err = r.newAgent(ctx, fmt.Sprint("sender-", i))
		if err != nil {
			return nil, err
		}
	}
	p.worker, err = r.newAgent(ctx, "worker")
	return p, err
}

func (p *past) senderOf(task int) *agent {
	return p.senders[task/tasksInRound%pastSenders]
}

func jobOfTask(task int) string {
	return fmt.Sprint("job-", task/tasksInJob)
}

func (p *past) send(ctx context.Context, task int) (*api.SendResponse, error) {
	sender := p.senderOf(task)
	return sender.Send(ctx, &api.SendRequest{
		Meta: sender.keyed(0, task), To: []string{"queue:" + pastQueue}, Job: jobOfTask(task), Body: valueOf(0, task),
	})
}

// add sends and finishes one round.
func (p *past) add(ctx context.Context, count int) error {
	err := forEach(ctx, count, 4*maxCallers, func(ctx context.Context, i int) error {
		_, err := p.send(ctx, p.tasks+i)
		return err
	})
	if err != nil {
		return err
	}
	p.tasks, p.sentBy = p.tasks+count, append(p.sentBy, time.Now().Add(time.Millisecond))
	return forEach(ctx, count/tasksInJob, pastWorkers, func(ctx context.Context, _ int) error {
		taken, err := p.worker.Take(ctx, &api.TakeRequest{Queue: pastQueue, Limit: tasksInJob})
		if err := cmp.Or(err, expect("the count taken", len(taken.GetDeliveries()), tasksInJob)); err != nil {
			return err
		}
		commit := &api.CommitRequest{}
		for _, d := range taken.Deliveries {
			finish := completion(d)
			finish.Result = "done"
			commit.Steps = append(commit.Steps, &api.Step{Step: &api.Step_Finish{Finish: finish}})
		}
		_, err = p.worker.Commit(ctx, commit)
		return err
	})
}

// check requires that every task is still counted, and that the first one's receipt still answers.
func (p *past) check(ctx context.Context) error {
	counts, err := p.worker.counts(ctx, pastQueue)
	again, failure := p.send(ctx, 0)
	return cmp.Or(err, failure, expect("the count completed", int(counts.GetCompleted()), p.tasks),
		expect("a repeat's replayed", again.GetHeader().GetReplayed(), true))
}

// find follows a search's pages until it has searchLimit messages, and requires that each is a finished task that fits.
func (p *past) find(ctx context.Context, req *api.SearchMessagesRequest, fits func(*api.Message) bool) error {
	var found []*api.Message
	for more := true; more; more = len(found) < searchLimit && req.PageToken != "" {
		req.Limit = uint32(searchLimit - len(found))
		page, err := p.operator.SearchMessages(ctx, req)
		if err != nil {
			return err
		}
		found, req.PageToken = append(found, page.Messages...), page.NextPageToken
	}
	isWrong := func(m *api.Message) bool {
		return !fits(m) || checkBody(m.Body) != nil || len(m.Deliveries) != 1 || m.Deliveries[0].Result != "done"
	}
	if len(found) != searchLimit || slices.ContainsFunc(found, isWrong) {
		return fmt.Errorf("the search %v gave %d messages, or a wrong one", req, len(found))
	}
	return nil
}

func (p *past) searchByAgent(ctx context.Context, task int) error {
	sender := p.senderOf(task).name
	return p.find(ctx, &api.SearchMessagesRequest{Agent: sender}, func(m *api.Message) bool { return m.Sender == sender })
}

func (p *past) searchByJob(ctx context.Context, task int) error {
	job := jobOfTask(task)
	return p.find(ctx, &api.SearchMessagesRequest{Job: job}, func(m *api.Message) bool { return m.Job == job })
}

func (p *past) searchByTime(ctx context.Context, task int) error {
	until := p.sentBy[task/tasksInRound]
	return p.find(ctx, &api.SearchMessagesRequest{UntilTime: timestamppb.New(until)}, func(m *api.Message) bool {
		return m.Sender == p.senderOf(task).name && m.CreateTime.AsTime().Before(until)
	})
}
