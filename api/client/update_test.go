package client_test

import (
	"errors"
	"strconv"
	"sync"
	"testing"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/tests/testcluster"
)

func TestUpdateUnderContention(t *testing.T) {
	t.Parallel()
	const writers, each = 8, 10
	key, token := newAgent(shared)
	c := shared.Connect(token)
	// Every writer reads before any writes, so all but one lose at least once.
	var read, running sync.WaitGroup
	read.Add(writers)
	for range writers {
		meet := sync.OnceFunc(func() {
			read.Done()
			read.Wait()
		})
		running.Go(func() {
			for range each {
				_, err := c.Update(t.Context(), key, func(entry *api.Entry) (string, error) {
					meet()
					count, _ := strconv.Atoi(entry.GetValue())
					return strconv.Itoa(count + 1), nil
				})
				if err != nil {
					t.Error(err)
				}
			}
		})
	}
	running.Wait()
	got, err := c.Get(t.Context(), &api.GetRequest{Key: key})
	check(t, err)
	if got.Entry.Value != strconv.Itoa(writers*each) {
		t.Errorf("counted to %s, want %d", got.Entry.Value, writers*each)
	}
	if open := openConflicts(t, c); len(open) > 0 {
		t.Errorf("conflicts are left open: %v", open)
	}
}

func TestUpdateStopsWhenTheChangeFails(t *testing.T) {
	key, token := newAgent(shared)
	c, declined := shared.Connect(token), errors.New("declined")
	if _, err := c.Update(t.Context(), key, func(*api.Entry) (string, error) { return "v", declined }); !errors.Is(err, declined) {
		t.Errorf("got %v", err)
	}
	_, err := c.Get(t.Context(), &api.GetRequest{Key: key})
	wantRefusal(t, err, api.ReasonNotFound, notApplied)
}

func TestUpdateNeedsNoRoomForConflicts(t *testing.T) {
	t.Parallel()
	cluster := testcluster.Start(t, testcluster.Options{Nodes: 1})
	_, err := cluster.Operator.SetLimits(t.Context(), &api.SetLimitsRequest{Limits: &api.Limits{OpenConflicts: 1}})
	check(t, err)
	c := cluster.Connect(cluster.AddAgent("ann"))
	_, err = c.Put(t.Context(), &api.PutRequest{Key: "other", Parent: new(uint64(1))})
	wantRefusal(t, err, api.ReasonConflict, notApplied)
	entry, err := c.Update(t.Context(), "k", func(entry *api.Entry) (string, error) {
		if entry != nil {
			return entry.Value + "+", nil
		}
		_, err := c.Put(t.Context(), create("k"))
		return "lost", err
	})
	check(t, err)
	if entry.Value != "v+" {
		t.Errorf("the entry is %v", entry)
	}
}
