//go:build system && unix

package e2e

import (
	"context"
	"fmt"
	"time"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
)

const (
	loadRole    = "load"
	loadWriters = 4
	loadPause   = 10 * time.Millisecond
	loadLimit   = 10 * time.Minute

	// The light load is for a long test, in which each new node must copy all that was written.
	lightLoadRole  = "light-load"
	lightLoadPause = 200 * time.Millisecond
)

// writeSteadily writes keys under one lease, and prints each that is acknowledged. Any failure ends it.
func writeSteadily(ctx context.Context, c *client.Client, pause time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, loadLimit)
	defer cancel()
	lease, err := c.Lease(ctx, nil)
	if err != nil {
		return err
	}
	fmt.Println("lease", lease.ID())
	failed := make(chan error)
	for writer := range loadWriters {
		go func() {
			for i := 0; ; i++ {
				key := fmt.Sprintf("load/%d/%d", writer, i)
				if _, err := c.Put(ctx, &api.PutRequest{Meta: lease.Meta(), Key: key, Value: key, Parent: new(uint64)}); err != nil {
					failed <- err
					return
				}
				fmt.Println(key)
				time.Sleep(pause)
			}
		}()
	}
	return <-failed
}
