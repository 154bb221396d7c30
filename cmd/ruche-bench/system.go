package main

import (
	"context"
	"os"
)

// system is a three-node cluster of one product.
type system interface {
	open(ctx context.Context, b *bench, dir string) error
	// close is safe after any open.
	close()
	// findLeader fails unless every node is healthy. It returns the leader, and later jobs talk to that node.
	findLeader(ctx context.Context) (*server, error)
	// job prepares work under a tag that no other job has.
	job(ctx context.Context, work, tag string, callers int) (job, error)
	explain(error) error
}

// launch returns once the cluster is healthy. If it fails, nothing is left running.
func (b *bench) launch(ctx context.Context, s system) error {
	dir, err := os.MkdirTemp(b.dir, "")
	if err == nil {
		err = s.open(ctx, b, dir)
	}
	if err == nil {
		_, err = awaitLeader(ctx, s)
	}
	err = s.explain(err)
	if err != nil {
		s.close()
	}
	return err
}

func awaitLeader(ctx context.Context, s system) (leader *server, err error) {
	err = eventually(ctx, "the cluster to be healthy", func(ctx context.Context) (err error) {
		leader, err = s.findLeader(ctx)
		return err
	})
	return leader, err
}

// withRuche runs a measurement on a new cluster.
func (b *bench) withRuche(ctx context.Context, measure func(*ruche) error) error {
	return b.with(ctx, &ruche{}, measure)
}

func (b *bench) with(ctx context.Context, r *ruche, measure func(*ruche) error) error {
	if err := b.launch(ctx, r); err != nil {
		return err
	}
	defer r.close()
	err := measure(r)
	return r.explain(err)
}
