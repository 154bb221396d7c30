package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
)

// These cases are many concurrent readers.

const (
	// hiddenKeys fills the scan of one page.
	hiddenKeys = 10_000
	pageKeys   = 1000
)

func numberedKey(prefix string, i int) string { return fmt.Sprintf("%s%06d", prefix, i) }

func (a *agent) putAll(ctx context.Context, prefix string, count int, value func(i int) string) error {
	return a.commitAll(ctx, count, func(i int) *api.Step {
		put := &api.PutRequest{Key: numberedKey(prefix, i), Value: value(i), Parent: new(uint64)}
		return &api.Step{Step: &api.Step_Put{Put: put}}
	})
}

func kibibyteOf(i int) string { return strings.Repeat(valueOf(0, i), 1024/valueBytes) }

// fillForReads stores a page of keys that makes a large reply, and many keys that make a long scan.
func (h *heavyRun) fillForReads(ctx context.Context) error {
	if err := h.defaultAgent.putAll(ctx, "page/", pageKeys, kibibyteOf); err != nil {
		return err
	}
	return h.defaultAgent.putAll(ctx, "hidden/", h.bench.quickCount(hiddenKeys), func(int) string { return "" })
}

// newReaders connects agents that may read only the page, so that a list of the other keys scans them all.
// Each keeps to one of the nodes. It returns the clients that must be closed, even if it fails.
func (h *heavyRun) newReaders(ctx context.Context, nodes servers) (fleet, error) {
	f := make(fleet, h.size)
	grants := []*api.Grant{{Action: api.Action_ACTION_READ, Pattern: "key:*page/*"}, {Action: api.Action_ACTION_CLAIM, Pattern: "*"}}
	return f, forEach(ctx, h.size, 64, func(ctx context.Context, i int) error {
		token, hash := client.NewToken()
		_, err := h.operator.AddAgent(ctx, &api.AddAgentRequest{Name: fmt.Sprint("reader-", i), TokenHash: hash, Grants: grants})
		if err != nil {
			return err
		}
		url := h.urls[nodes[i%len(nodes)].name]
		f[i], err = client.Connect(ctx, client.Config{Endpoints: []string{url}, FixedEndpoints: true, Token: token, Timeout: h.timeout})
		return err
	})
}

// readAtOnce has each reader list the keys, and then do more.
func (h *heavyRun) readAtOnce(ctx context.Context, stale bool, more func(context.Context, *client.Client) error) error {
	if err := h.fillForReads(ctx); err != nil {
		return err
	}
	f, err := h.newReaders(ctx, h.servers)
	defer f.close()
	for _, node := range h.servers {
		err = cmp.Or(err, h.awaitCaughtUp(ctx, node))
	}
	if err != nil {
		return err
	}
	return h.operation(func() error {
		return f.atOnce(ctx, func(ctx context.Context, c *client.Client) error {
			return cmp.Or(listKeys(ctx, c, stale), more(ctx, c))
		})
	})
}

// listKeys pages through all the keys, and expects only those under page/.
func listKeys(ctx context.Context, c *client.Client, stale bool) error {
	list, seen := &api.ListKeysRequest{Values: true, Limit: pageKeys, Stale: stale}, 0
	for {
		page, err := c.ListKeys(ctx, list)
		if err != nil {
			return err
		}
		for _, entry := range page.Entries {
			if entry.Value != kibibyteOf(seen) {
				return fmt.Errorf("entry %d of the list is %s, with the value %.20q", seen, entry.Key, entry.Value)
			}
			seen++
		}
		if page.NextPageToken == "" {
			return expect("the count listed", seen, pageKeys)
		}
		list.PageToken = page.NextPageToken
	}
}

// readCostly also looks among many claims for a pattern that has no literal start or end.
func (h *heavyRun) readCostly(ctx context.Context) error {
	count := h.bench.quickCount(5000)
	if _, err := h.claimGlobs(ctx, count); err != nil {
		return err
	}
	return h.readAtOnce(ctx, false, func(ctx context.Context, c *client.Client) error {
		list, found := &api.ListClaimsRequest{Resource: "path:**/*e7.g?"}, 0
		for {
			page, err := c.ListClaims(ctx, list)
			if err != nil {
				return err
			}
			found += len(page.Claims)
			if page.NextPageToken == "" {
				return expect("the count of claims that overlap", found, 1)
			}
			list.PageToken = page.NextPageToken
		}
	})
}

func (h *heavyRun) readStale(ctx context.Context) error {
	return h.readAtOnce(ctx, true, func(context.Context, *client.Client) error { return nil })
}

// watchWrites lasts until every watcher has had every write, in order.
func (h *heavyRun) watchWrites(ctx context.Context) error {
	const prefix, perCommit = "watched/", 10
	writes := h.bench.quickCount(2000)
	return h.withFleet(ctx, h.size, func(f fleet) error {
		caller, err := h.defaultAgent.GetCaller(ctx, &api.GetCallerRequest{})
		if err != nil {
			return err
		}
		watch := func(ctx context.Context, c *client.Client) error {
			seen := 0
			for event, err := range c.Watch(ctx, &api.WatchRequest{AfterRevision: &caller.Header.Revision, KeyPrefix: prefix}) {
				if want := numberedKey(numberedKey(prefix, seen/perCommit), seen%perCommit); err != nil || event.Key != want {
					return cmp.Or(err, expect("the next key", event.GetKey(), want))
				}
				seen++
				if seen == writes {
					break
				}
			}
			return expect("the count of events", seen, writes)
		}
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		usage := make(chan error, 1)
		go func() { usage <- f.atOnce(ctx, watch) }()
		return h.operation(func() error {
			for i := range writes / perCommit {
				if err := h.defaultAgent.putAll(ctx, numberedKey(prefix, i), perCommit, func(int) string { return "" }); err != nil {
					return err
				}
			}
			return <-usage
		})
	})
}
