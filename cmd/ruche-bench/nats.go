package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	natsserver "github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const natsConfig = `
server_name: %s
listen: %q
jetstream { store_dir: %q, sync_interval: always }
cluster { name: bench, listen: %q, routes: [%s] }
`

func serveNATS() error {
	options, err := natsserver.ProcessConfigFile(os.Args[1])
	if err != nil {
		return err
	}
	if !options.SyncAlways {
		return errors.New("NATS would not sync each write")
	}
	s, err := natsserver.NewServer(options)
	if err != nil {
		return err
	}
	s.ConfigureLogger()
	s.Start()
	s.WaitForShutdown()
	return nil
}

// jetStream syncs each write, and has no authentication or TLS.
type jetStream struct {
	servers
	urls  map[string]string
	meta  jetstream.JetStream
	conns []*nats.Conn
}

func (j *jetStream) open(ctx context.Context, _ *bench, dir string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	var peers, routes []string
	for i := range clusterSize {
		peers = append(peers, freeAddress())
		routes = append(routes, fmt.Sprintf("%q", "nats://"+peers[i]))
	}
	j.urls = map[string]string{}
	for i, peer := range peers {
		name, clients := fmt.Sprint("nats", i+1), freeAddress()
		home := filepath.Join(dir, name)
		config := fmt.Appendf(nil, natsConfig, name, clients, home, peer, strings.Join(routes, ","))
		if err := os.WriteFile(home+".conf", config, 0o600); err != nil {
			return err
		}
		j.urls[name] = "nats://" + clients
		j.servers = append(j.servers, &server{name: name, dir: home, args: []string{self, home + ".conf"}, env: []string{peerVariable + "=nats"}})
	}
	if err := j.start(); err != nil {
		return err
	}
	return eventually(ctx, "NATS to start", func(context.Context) (err error) {
		j.meta, err = j.connect(j.servers[0].name)
		return err
	})
}

func (j *jetStream) connect(node string) (jetstream.JetStream, error) {
	conn, err := nats.Connect(j.urls[node])
	if err != nil {
		return nil, err
	}
	j.conns = append(j.conns, conn)
	return jetstream.New(conn)
}

func (j *jetStream) close() {
	for _, conn := range j.conns {
		conn.Close()
	}
	j.stop()
}

// findLeader returns no leader, since each stream has its own.
func (j *jetStream) findLeader(ctx context.Context) (*server, error) {
	_, err := j.meta.AccountInfo(ctx)
	return nil, err
}

// atLeader waits until all of a stream's replicas are current, and connects to its leader, which spares NATS a hop.
func (j *jetStream) atLeader(ctx context.Context, name string) (js jetstream.JetStream, err error) {
	err = eventually(ctx, "stream "+name, func(ctx context.Context) error {
		stream, err := j.meta.Stream(ctx, name)
		if err != nil {
			return err
		}
		if err := checkReplicas(stream.CachedInfo().Cluster); err != nil {
			return err
		}
		js, err = j.connect(stream.CachedInfo().Cluster.Leader)
		return err
	})
	return js, err
}

func checkReplicas(cluster *jetstream.ClusterInfo) error {
	if cluster == nil || cluster.Leader == "" {
		return errors.New("it has no leader")
	}
	current := 1
	for _, replica := range cluster.Replicas {
		if replica.Current {
			current++
		}
	}
	return expect("the number of current replicas", current, clusterSize)
}

func (j *jetStream) job(ctx context.Context, work, tag string, callers int) (job, error) {
	switch work {
	case workSend:
		return j.publishJob(ctx, tag)
	case workTask:
		return j.taskJob(ctx, tag, callers)
	}
	keys, err := j.bucket(ctx, tag)
	swaps := swapJob(keys, tag, callers)
	return job{swaps.call, func(ctx context.Context, made []int) error {
		return eventually(ctx, "the replicas to catch up", func(ctx context.Context) error { return swaps.verify(ctx, made) })
	}}, err
}
