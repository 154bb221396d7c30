package bridge

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cmd/ruche/internal/activity"
	"github.com/ruchehq/ruche/cmd/ruche/internal/format/duration"
	"github.com/ruchehq/ruche/cmd/ruche/internal/output"
)

// An agent is pointed out once it has held work for stalled without a report, or has not renewed its lease for silentAfter.
const (
	stalled     = time.Minute
	silentAfter = 30 * time.Second
)

func (s *section) add(format string, args ...any) {
	s.items = append(s.items, fmt.Sprintf(format, args...))
}

func (s *section) addHeadlines(deliveries []*api.Delivery) {
	for _, d := range deliveries {
		s.add("%d from %s: %s", d.MessageId, d.Sender, subjectOf(d.Subject))
	}
}

func (t *toolCall) heldTasks() (section, error) {
	s := section{title: "Your tasks (read id=… has the text and your notes)", what: "tasks"}
	held, err := t.held()
	s.addHeadlines(held)
	return s, err
}

func (t *toolCall) readyWork() (section, error) {
	s := section{title: "Ready work (call take)", what: "ready"}
	in, err := t.inbox()
	for _, d := range in.tasks {
		s.add("%d from %s, for you: %s", d.MessageId, d.Sender, subjectOf(d.Subject))
	}
	queued, others, failure := t.queued()
	s.addHeadlines(queued)
	for _, queue := range slices.Sorted(maps.Keys(others)) {
		s.add("%d not shown: take queue=%s", others[queue], queue)
	}
	return s, errors.Join(err, failure)
}

func (t *toolCall) openAssigned() (section, error) {
	return t.assigned("Unfinished tasks that you assigned", false)
}
func (t *toolCall) allAssigned() (section, error) {
	return t.assigned("Tasks that you assigned, newest first", true)
}

func (t *toolCall) assigned(title string, all bool) (section, error) {
	res, err := doList(t, t.c.ListDeliveries, &api.ListDeliveriesRequest{Sent: true, All: all, Limit: pageSize})
	s := section{title: title, what: "assigned", partial: res.GetNextPageToken() != ""}
	for _, d := range slices.Backward(res.GetDeliveries()) {
		if d.Work {
			s.add("%d %s: %s", d.MessageId, subjectOf(d.Subject), taskStatus(d))
		}
	}
	return s, err
}

func (t *toolCall) unreadMessages() (section, error) {
	s := section{title: "Unread messages (call read)", what: "messages"}
	in, err := t.inbox()
	s.addHeadlines(in.messages)
	return s, err
}

func (t *toolCall) allMessages() (section, error) {
	res, err := doList(t, t.c.ListDeliveries, &api.ListDeliveriesRequest{All: true, Limit: pageSize})
	s := section{title: "Messages, newest first (read id=… shows one)", what: "messages", partial: res.GetNextPageToken() != ""}
	for _, d := range slices.Backward(res.GetDeliveries()) {
		if d.Work || d.State < acknowledged && !isReady(d) {
			continue
		}
		s.addHeadlines([]*api.Delivery{d})
		if d.State < acknowledged {
			s.items[len(s.items)-1] += " (unread)"
		}
	}
	return s, err
}

func (t *toolCall) ownClaims() (section, error) {
	own, _, err := t.claims()
	return section{title: "Your claims", what: "claims", items: pathsOf(resourcesOf(own))}, err
}

func (t *toolCall) othersClaims() (section, error) {
	s := section{title: "Claimed by others", what: "claims"}
	_, others, err := t.claims()
	for _, claim := range others {
		s.add("%s: %s", claim.Agent, joinShort(pathsOf(claim.Resources)))
	}
	return s, err
}

func (t *toolCall) allClaims() (section, error) {
	s := section{title: "Claims"}
	own, others, err := t.claims()
	for _, claim := range append(own, others...) {
		for _, path := range pathsOf(claim.Resources) {
			s.add("%s: %s, %s", claim.Agent, path, ago(claim.CreateTime))
			if claim.Reason != "" {
				s.items[len(s.items)-1] += ", " + preview(claim.Reason)
			}
		}
	}
	return s, err
}

func (t *toolCall) recentLosses() (section, error) {
	s := section{title: "LOST in the last hour (not yours, unless listed as yours)", what: "lost"}
	for _, l := range slices.Backward(t.losses) {
		s.add("%s", t.lossLine(l))
	}
	t.listedLosses = slices.Clone(t.losses)
	return s, nil
}

func (t *toolCall) otherAgents() (section, error) {
	t.retireUnused()
	res, err := doList(t, t.c.ListAgents, &api.ListAgentsRequest{Limit: pageSize})
	s := section{title: "Other agents", what: "agents", partial: res.GetNextPageToken() != ""}
	var away []string
	for _, agent := range res.GetAgents() {
		switch {
		case agent.Revoked || agent.Name == t.agent:
		case agent.Lease == nil:
			away = append(away, agent.Name+": away")
		default:
			s.add("%s: %s", agent.Name, presence(agent.Lease))
		}
	}
	s.items = append(s.items, away...)
	return s, err
}

// presence describes another agent's lease. It points out one that is no longer renewed, since a lease outlasts its bridge by minutes.
func presence(lease *api.Lease) string {
	ttl, left := lease.Ttl.AsDuration(), lease.Remaining.AsDuration()
	if sinceRenewal(lease) > silentAfter {
		return fmt.Sprintf("silent for %s; what it holds is freed in %s", duration.Rough(sinceRenewal(lease)), duration.Rough(left))
	}
	return activity.Of(lease, min(stalled, ttl), "alive, with claims and no task", func(moved *timestamppb.Timestamp) string {
		return fmt.Sprintf("%s (%s)", moved.AsTime().Local().Format("15:04"), ago(moved))
	})
}

func (t *toolCall) keys(prefix string) (section, error) {
	res, err := doList(t, t.c.ListKeys, &api.ListKeysRequest{Prefix: prefix, Limit: pageSize})
	s := section{title: "Keys (read key=… shows one)", partial: res.GetNextPageToken() != ""}
	for _, e := range res.GetEntries() {
		s.add("%s by %s, %s", quoted(e.Key, itemBytes), e.Author, ago(e.UpdateTime))
	}
	return s, err
}

func (t *toolCall) conflicts() (section, error) {
	res, err := doList(t, t.c.ListConflicts, &api.ListConflictsRequest{})
	s := section{title: "Open conflicts (read id=… shows one)", what: "conflicts", partial: res.GetNextPageToken() != ""}
	for _, c := range res.GetConflicts() {
		s.add("%s", conflictLine(c))
	}
	return s, err
}

func (t *toolCall) pendingRequests() (section, error) { return t.requests(false) }
func (t *toolCall) allRequests() (section, error)     { return t.requests(true) }

func (t *toolCall) requests(all bool) (section, error) {
	res, err := doList(t, t.c.ListAuthorityRequests, &api.ListAuthorityRequestsRequest{All: all, Limit: pageSize})
	s := section{title: "Your requests for authority", what: "requests"}
	for _, r := range slices.Backward(res.GetRequests()) {
		if r.Agent != t.agent {
			continue
		}
		s.add("%d, %s on %s: %s", r.Id, output.Enum(r.Action), preview(r.Pattern), output.Enum(r.State))
		if r.Note != "" {
			s.items[len(s.items)-1] += ", with the operator's note " + preview(r.Note)
		}
	}
	return s, err
}
