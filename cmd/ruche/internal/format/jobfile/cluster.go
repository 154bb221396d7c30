package jobfile

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/spelling"
	"github.com/ruchehq/ruche/internal/wire"
)

// Cluster is the state that tasks are validated against.
type Cluster struct {
	Limits *api.Limits
	// Sender is nil for an operator.
	Sender *api.Agent
	Agents []*api.Agent
	// Throttles are those that the sender may see.
	Throttles []*api.Throttle
	Now       time.Time
	// Steps holds the names of the steps that the job already has.
	Steps map[string]bool
}

func (r *reader) checkDurations(task Task) {
	send := task.Send
	if send.ExpiresIn != nil && send.ExpiresIn.AsDuration() <= send.Delay.AsDuration() {
		r.report(task.Line, `it would expire before it is available; make "expiresIn" longer than "delay", or leave it out`)
	}
	if send.AttemptTimeout != nil && send.AttemptTimeout.AsDuration() == 0 {
		r.report(task.Line, `"attemptTimeout" is 0; leave it out for no limit`)
	}
}

// checkStart reports a task that the cluster would refuse because it could never start.
func (r *reader) checkStart(task Task) {
	send := task.Send
	if send.RunTime != nil {
		wait := send.RunTime.AsTime().Sub(r.cluster.Now)
		if wait > maxDuration {
			r.report(task.Line, `"runTime" is more than a year away`)
		} else if send.ExpiresIn != nil && send.ExpiresIn.AsDuration() <= wait {
			r.report(task.Line, `it would expire before its "runTime", since "expiresIn" counts from when it is sent`)
		}
	}
	for _, t := range r.cluster.Throttles {
		uses := func(address string) bool {
			queue, found := strings.CutPrefix(wire.Fold(address), "queue:")
			return found && slices.Contains(t.Queues, queue)
		}
		if t.Rate > 0 && send.Cost > t.Rate && slices.ContainsFunc(send.To, uses) {
			r.report(task.Line, "it could never start: its cost of %d is more than the whole rate of throttle %s, which is %d",
				send.Cost, t.Name, t.Rate)
		}
	}
}

func (r *reader) checkSizes(task Task) {
	send, limits, before := task.Send, r.cluster.Limits, len(r.problems)
	check := func(what string, size int, unit string, limit uint64) {
		if uint64(size) > limit {
			r.report(task.Line, "%s has %d %s, and the cluster's limit is %d", what, size, unit, limit)
		}
	}
	check(`"step"`, len(send.Step), "bytes", limits.GetNameBytes())
	check(`"subject"`, len(send.Subject), "bytes", limits.GetNameBytes())
	check(`"contentType"`, len(send.ContentType), "bytes", limits.GetNameBytes())
	check(`"fairnessKey"`, len(send.FairnessKey), "bytes", limits.GetNameBytes())
	headerBytes := 0
	for name, value := range send.Headers {
		headerBytes += len(name) + len(value)
	}
	check(`"headers"`, len(send.Headers), "names", maxHeaders)
	check(`"headers"`, headerBytes, "bytes", maxHeaderBytes)
	check(`"body"`, len(send.Body), "bytes", limits.GetBodyBytes())
	check(`"afterSteps"`, len(send.AfterSteps), "steps", wire.MaxAfter)
	if len(r.problems) == before {
		check("the task", proto.Size(send), "bytes", limits.GetRequestBytes())
	}
}

// CheckQueue returns an error unless a queue, with or without "queue:", may have this name.
func CheckQueue(name string, limits *api.Limits) error {
	name = strings.TrimPrefix(queueAddress(name), "queue:")
	if limit := limits.GetNameBytes(); uint64(len(name)) > limit {
		return fmt.Errorf("the queue's name has %d bytes, and the cluster's limit is %d", len(name), limit)
	}
	if !wire.IsName(name) {
		return fmt.Errorf("%s is no valid queue name; use letters, digits and, after the first, . _ or -", refuse.Quote(name))
	}
	return nil
}

// recipients resolves and validates addresses.
type recipients struct {
	Cluster
	// agents maps an agent's name, or group:NAME, to the agents that would get a delivery.
	agents map[string][]string
	// checked caches the result of check, since most lines repeat a few addresses.
	checked map[string]error
}

func newRecipients(cluster Cluster) *recipients {
	rs := &recipients{cluster, map[string][]string{}, map[string]error{}}
	for _, agent := range cluster.Agents {
		if agent.Revoked {
			rs.checked[agent.Name] = fmt.Errorf("agent %s has been revoked", agent.Name)
			continue
		}
		rs.agents[agent.Name] = []string{agent.Name}
		for _, group := range agent.Groups {
			if agent.Name != cluster.Sender.GetName() {
				rs.agents["group:"+group] = append(rs.agents["group:"+group], agent.Name)
			}
		}
	}
	return rs
}

func (r *reader) checkRecipients(task Task, rs *recipients) {
	if len(task.Send.To) == 0 {
		r.report(task.Line, `the task has no recipient; give it a "queue" or a "to", or give --queue`)
	}
	distinct := map[string]bool{}
	for _, text := range task.Send.To {
		address := strings.TrimPrefix(wire.Fold(text), "agent:")
		if _, ok := rs.checked[address]; !ok {
			rs.checked[address] = rs.check(address)
		}
		if err := rs.checked[address]; err != nil {
			r.problems = append(r.problems, Problem{Line: task.Line, Cause: err.Error(), Forbidden: errors.Is(err, errNoGrant)})
		} else if strings.HasPrefix(address, "queue:") {
			distinct[address] = true
		}
		for _, name := range rs.agents[address] {
			distinct[name] = true
		}
	}
	if limit := rs.Limits.GetRecipients(); uint64(len(distinct)) > limit {
		r.report(task.Line, "the task has %d recipients, and the cluster's limit is %d", len(distinct), limit)
	}
}

var errNoGrant = errors.New("no send grant")

func (rs *recipients) check(address string) error {
	switch kind, name, typed := strings.Cut(address, ":"); {
	case typed && kind == "queue":
		if err := CheckQueue(address, rs.Limits); err != nil {
			return err
		}
	case rs.agents[address] == nil:
		near := suggestion(spelling.Nearest(address, slices.Sorted(maps.Keys(rs.agents))))
		if typed && kind == "group" {
			return fmt.Errorf("group %s has no members to send to%s", refuse.Quote(name), near)
		}
		if near == "" {
			near = "; a queue is written queue:NAME, and a group group:NAME"
		}
		return fmt.Errorf("there is no agent %s%s", refuse.Quote(address), near)
	case !typed:
		address = "agent:" + address
	}
	// A valid name has no slash, so path's globs match it as the cluster's do.
	allows := func(grant *api.Grant) bool {
		matched, _ := path.Match(grant.Pattern, address)
		return matched && grant.Action == api.Action_ACTION_SEND
	}
	if rs.Sender != nil && !slices.ContainsFunc(rs.Sender.Grants, allows) {
		return fmt.Errorf("%s has %w on %s", rs.Sender.Name, errNoGrant, address)
	}
	return nil
}
