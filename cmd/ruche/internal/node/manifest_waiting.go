package node

import (
	"context"
	"errors"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/ruchehq/ruche/cluster"
	"github.com/ruchehq/ruche/cmd/ruche/internal/manifest"
	"github.com/ruchehq/ruche/internal/pki"
	"github.com/ruchehq/ruche/internal/sleep"
	"github.com/ruchehq/ruche/internal/store"
	"github.com/ruchehq/ruche/transport"
)

const (
	// The pause between steps grows from the first to the second.
	minStepPause = 50 * time.Millisecond
	maxStepPause = time.Second
	// newCauseEvery is how soon a new cause for waiting is logged after the last. Errors differ by a port number, for example.
	newCauseEvery = 2 * time.Second
)

var (
	errInNoCluster = errors.New("the node has yet to form or join a cluster, and its log says why")
	errParked      = errors.New("the node was removed from its cluster, and joins it again only if it is restarted")
)

// apply returns once the node has formed or joined a cluster, or has a new key to try with. removed is the folder's
// former node, or nil if the folder is empty.
func (m *manifestNode) apply(ctx context.Context, removed *folder) error {
	f, err := Settings{m.DataDir, m.Name, m.Addresses}.folder()
	if err != nil {
		return err
	}
	if err := f.configure(m.ServeOptions); err != nil {
		return err
	}
	disk := &applicantFolder{folder: f, operator: m.operator, replaces: removed != nil}
	config := manifest.Config{Peers: m.Seeds, Expect: m.Expect, Operator: m.operator, Folder: disk, NewClusterID: newClusterID}
	// The cluster's CA is not known yet. That of a removed node may have been replaced.
	ca, err := pki.NewPlaceholderCA()
	if err != nil {
		return err
	}
	if removed != nil {
		m.Logger.Info("this node was removed from its cluster, and asks to join it again under a new id", "cluster", removed.ClusterID)
		config.RemovedFrom = removed.ClusterID
		err = disk.prepareNextKey(ctx)
	} else {
		config.Promise, err = disk.open()
	}
	if err != nil {
		return err
	}
	config.Self, config.Network = f.member(), secretNetwork{m.secret, f.key}
	applicant := manifest.New(config)
	err = m.serveWaiting(ctx, f, transport.Waiting{CA: ca, Cause: errInNoCluster}, applicant, func(ctx context.Context) error {
		return m.stepUntilDone(ctx, applicant)
	})
	switch {
	case errors.Is(err, manifest.ErrIDRemoved) && removed == nil:
		return f.remove(keyFile, promiseFile)
	case errors.Is(err, manifest.ErrIDRemoved):
		return nil
	case err == nil:
		m.Logger.Info("this node is now in a cluster", "node", f.Name, "cluster", f.ClusterID)
	}
	return err
}

func (m *manifestNode) stepUntilDone(ctx context.Context, applicant *manifest.Applicant) error {
	// A wait that ends at once needs no warning.
	logged, loggedAt := "", time.Now().Add(-newCauseEvery/2)
	for pause := minStepPause; ; pause = min(pause*5/4, maxStepPause) {
		err := applicant.Step(ctx)
		if !errors.Is(err, manifest.ErrWaiting) {
			return err
		}
		cause, since := strings.TrimPrefix(err.Error(), manifest.ErrWaiting.Error()+": "), time.Since(loggedAt)
		if ctx.Err() == nil && (since > warnEvery || since > newCauseEvery && cause != logged) {
			m.Logger.Warn("waiting to form or join a cluster", "cause", cause)
			logged, loggedAt = cause, time.Now()
		}
		// At random, so that two nodes which both propose a cluster do not keep colliding.
		if !sleep.For(ctx, pause/2+rand.N(pause)) {
			return ctx.Err()
		}
	}
}

// park keeps a node that was removed while it ran out of the cluster. If it exited, its supervisor would start it again, and it would rejoin.
func (m *manifestNode) park(ctx context.Context, f *folder) error {
	m.Logger.Warn(errParked.Error(), "node", f.Name)
	applicant := manifest.New(manifest.Config{Self: f.member(), RemovedFrom: f.ClusterID})
	return m.serveWaiting(ctx, f, transport.Waiting{CA: f.keys.Current(), Cause: errParked}, applicant, func(ctx context.Context) error {
		<-ctx.Done()
		return ctx.Err()
	})
}

// serveWaiting answers on both ports for a node that is in no cluster, until work returns.
func (m *manifestNode) serveWaiting(
	ctx context.Context, f *folder, waiting transport.Waiting, applicant *manifest.Applicant, work func(context.Context) error,
) error {
	defer applicant.Close()
	clients, socket, err := f.listenOnBoth(ctx, m.ServeOptions)
	if err != nil {
		return err
	}
	config := f.clientConfig(m.ServeOptions, clients)
	config.Manifest = m.handler(func(_ string, request *store.ManifestRequest) *store.ManifestAnswer { return applicant.Answer(request) })
	waiting.Socket, waiting.Key = socket, f.key
	ctx, cancel := context.WithCancel(ctx)
	served := make(chan error, 1)
	go func() {
		defer cancel()
		served <- transport.ServeWaiting(ctx, config, waiting)
	}()
	err = work(ctx)
	cancel()
	if failure := <-served; failure != nil {
		return failure
	}
	return err
}

// awaitFree waits for a node that has failed to let go of its folder.
func awaitFree(ctx context.Context, dir string) error {
	for start := time.Now(); ; {
		err := cluster.CheckFree(dir)
		if err == nil || time.Since(start) > admitTimeout {
			return err
		}
		if !sleep.For(ctx, minStepPause) {
			return ctx.Err()
		}
	}
}
