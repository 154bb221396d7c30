package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/etcdmain"
	"go.uber.org/zap"
)

func serveEtcd() {
	etcdmain.Main(os.Args)
}

// etcd runs at its defaults: it syncs its log, and has no authentication or TLS.
type etcd struct {
	servers
	urls []string
	// any knows all the nodes. direct talks only to the leader, which spares etcd the forwarding.
	any, direct *clientv3.Client
}

func (e *etcd) open(ctx context.Context, _ *bench, dir string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	var members []string
	for i := range clusterSize {
		name, clients, peers := fmt.Sprint("etcd", i+1), "http://"+freeAddress(), "http://"+freeAddress()
		e.urls, members = append(e.urls, clients), append(members, name+"="+peers)
		e.servers = append(e.servers, &server{name: name, dir: filepath.Join(dir, name), env: []string{peerVariable + "=etcd"}, args: []string{
			self, "--name", name, "--data-dir", filepath.Join(dir, name), "--log-level", "error",
			"--listen-client-urls", clients, "--advertise-client-urls", clients,
			"--listen-peer-urls", peers, "--initial-advertise-peer-urls", peers,
		}})
	}
	for _, s := range e.servers {
		s.args = append(s.args, "--initial-cluster", strings.Join(members, ","))
	}
	if err := e.start(); err != nil {
		return err
	}
	e.any, err = clientv3.New(clientv3.Config{Endpoints: e.urls, Logger: zap.NewNop(), Context: ctx})
	return err
}

func (e *etcd) close() {
	for _, c := range []*clientv3.Client{e.any, e.direct} {
		if c != nil {
			_ = c.Close()
		}
	}
	e.stop()
}

func (e *etcd) findLeader(ctx context.Context) (*server, error) {
	leader := -1
	for i, url := range e.urls {
		status, err := e.any.Status(ctx, url)
		switch {
		case err != nil:
			return nil, err
		case status.Leader == 0:
			return nil, errors.New("a node has no leader")
		case status.Leader == status.Header.MemberId:
			leader = i
		}
	}
	if leader < 0 {
		return nil, errors.New("no node leads")
	}
	if e.direct != nil {
		_ = e.direct.Close()
	}
	var err error
	e.direct, err = clientv3.New(clientv3.Config{Endpoints: e.urls[leader : leader+1], Logger: zap.NewNop()})
	return e.servers[leader], err
}

func (e *etcd) job(ctx context.Context, work, tag string, callers int) (job, error) {
	if work == workRead {
		return readJob(ctx, etcdKeys{e.direct}, tag, callers)
	}
	return swapJob(etcdKeys{e.direct}, tag, callers), nil
}

func (e *etcd) anyNode() keyStore {
	return etcdKeys{e.any}
}

type etcdKeys struct {
	*clientv3.Client
}

func (k etcdKeys) swap(ctx context.Context, key, value string, parent uint64) (uint64, error) {
	reply, err := k.Txn(ctx).If(clientv3.Compare(clientv3.ModRevision(key), "=", int64(parent))).Then(clientv3.OpPut(key, value)).Commit()
	if err != nil {
		return 0, err
	}
	if !reply.Succeeded {
		return 0, fmt.Errorf("key %s is not at revision %d", key, parent)
	}
	return uint64(reply.Header.Revision), nil
}

func (k etcdKeys) get(ctx context.Context, key string) (string, uint64, error) {
	reply, err := k.Get(ctx, key)
	if err != nil || len(reply.Kvs) == 0 {
		return "", 0, err
	}
	return string(reply.Kvs[0].Value), uint64(reply.Kvs[0].ModRevision), nil
}
