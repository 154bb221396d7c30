package client_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/internal/testcluster"
)

// These are read before TestMain points the environment at its own cluster.
var outerConfig, errOuterConfig = client.ConfigFromEnv()

// BenchmarkPut has closed-loop callers swap 256-byte values, each on a key of
// its own. With RUCHE_ENDPOINTS and RUCHE_TOKEN it drives that cluster;
// otherwise three nodes share its process.
func BenchmarkPut(b *testing.B) {
	config := outerConfig
	if errOuterConfig != nil {
		b.Fatal(errOuterConfig)
	}
	if len(config.Endpoints) == 0 {
		c := testcluster.Start(b, testcluster.Options{Nodes: 3})
		config = c.Config(c.AddAgent("writer"))
	}
	writer, err := client.Connect(b.Context(), config)
	if err != nil {
		b.Fatal(err)
	}
	defer writer.Close()
	for _, callers := range []int{1, 256} {
		b.Run(fmt.Sprint("callers=", callers), func(b *testing.B) {
			var (
				left    atomic.Int64
				running sync.WaitGroup
			)
			left.Store(int64(b.N))
			prefix, _ := client.NewToken()
			for i := range callers {
				running.Go(func() {
					if err := swapWhile(b.Context(), writer, fmt.Sprint("bench/", prefix[6:14], "/", i), &left); err != nil {
						b.Error(err)
					}
				})
			}
			running.Wait()
			b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "writes/s")
		})
	}
}

// swapWhile chains each write to the one before, so a write that was lost fails the next.
func swapWhile(ctx context.Context, c *client.Client, key string, left *atomic.Int64) error {
	value, parent := strings.Repeat("v", 256), uint64(0)
	for left.Add(-1) >= 0 {
		written, err := c.Put(ctx, &api.PutRequest{Key: key, Value: value, Parent: &parent})
		if err != nil {
			return err
		}
		parent = written.Entry.Revision
	}
	return nil
}
