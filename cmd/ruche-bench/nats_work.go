package main

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"

	"github.com/nats-io/nats.go/jetstream"
)

// codeInFlight is how NATS refuses an update while it still counts the last one on that key as in flight.
const codeInFlight = 10164

// natsRetries counts those refusals.
var natsRetries atomic.Int64

type natsKeys struct {
	jetstream.KeyValue
}

func (j *jetStream) bucket(ctx context.Context, name string) (keys natsKeys, err error) {
	if err := eventually(ctx, "a bucket", func(ctx context.Context) error {
		_, err := j.meta.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: name, Storage: jetstream.FileStorage, Replicas: clusterSize})
		return err
	}); err != nil {
		return keys, err
	}
	js, err := j.atLeader(ctx, "KV_"+name)
	if err == nil {
		keys.KeyValue, err = js.KeyValue(ctx, name)
	}
	return keys, err
}

func (k natsKeys) swap(ctx context.Context, key, value string, parent uint64) (uint64, error) {
	for {
		revision, err := k.Update(ctx, key, []byte(value), parent)
		if refusal, ok := errors.AsType[*jetstream.APIError](err); !ok || refusal.ErrorCode != codeInFlight {
			return revision, err
		}
		natsRetries.Add(1)
	}
}

// get is only for reading back: any replica may answer it, so it is not linearizable.
func (k natsKeys) get(ctx context.Context, key string) (value string, revision uint64, err error) {
	entry, err := k.Get(ctx, key)
	if err != nil {
		return "", 0, err
	}
	return string(entry.Value()), entry.Revision(), nil
}

func (j *jetStream) stream(ctx context.Context, name string) (jetstream.JetStream, jetstream.Stream, error) {
	var stream jetstream.Stream
	if err := eventually(ctx, "a stream", func(ctx context.Context) (err error) {
		stream, err = j.meta.CreateStream(ctx, jetstream.StreamConfig{Name: name, Storage: jetstream.FileStorage, Replicas: clusterSize})
		return err
	}); err != nil {
		return nil, nil, err
	}
	js, err := j.atLeader(ctx, name)
	return js, stream, err
}

func checkStream(ctx context.Context, stream jetstream.Stream, count int) error {
	info, err := stream.Info(ctx)
	if err != nil {
		return err
	}
	last, err := stream.GetMsg(ctx, info.State.LastSeq)
	if err != nil {
		return err
	}
	return cmp.Or(expect("the count of messages", int(info.State.Msgs), count), checkBody(string(last.Data)))
}

func (j *jetStream) publishJob(ctx context.Context, name string) (job, error) {
	js, stream, err := j.stream(ctx, name)
	return job{
		call: func(ctx context.Context, caller, n int) error {
			_, err := js.Publish(ctx, name, []byte(valueOf(caller, n)), jetstream.WithMsgID(name+"/"+labelOf(caller, n)))
			return err
		},
		verify: func(ctx context.Context, made []int) error { return checkStream(ctx, stream, sum(made)) },
	}, err
}

// taskJob has the callers share one durable consumer that pulls ahead, so that taking a message costs no round trip.
func (j *jetStream) taskJob(ctx context.Context, name string, callers int) (job, error) {
	js, stream, err := j.stream(ctx, name)
	if err != nil {
		return job{}, err
	}
	var consumer jetstream.Consumer
	if err := eventually(ctx, "a consumer", func(ctx context.Context) (err error) {
		consumer, err = js.CreateOrUpdateConsumer(ctx, name, jetstream.ConsumerConfig{Durable: name, AckPolicy: jetstream.AckExplicitPolicy})
		if err != nil {
			return err
		}
		return checkReplicas(consumer.CachedInfo().Cluster)
	}); err != nil {
		return job{}, err
	}
	// Each caller has at most one message waiting.
	ready := make(chan jetstream.Msg, callers)
	consuming, err := consumer.Consume(func(message jetstream.Msg) { ready <- message })
	return job{
		call: func(ctx context.Context, caller, n int) error {
			if _, err := js.Publish(ctx, name, []byte(valueOf(caller, n))); err != nil {
				return err
			}
			select {
			case message := <-ready:
				return cmp.Or(expect("a task's size", len(message.Data()), valueBytes), message.DoubleAck(ctx))
			case <-ctx.Done():
				return ctx.Err()
			}
		},
		verify: func(ctx context.Context, made []int) error {
			consuming.Stop()
			info, err := consumer.Info(ctx)
			if err != nil {
				return err
			}
			return cmp.Or(checkStream(ctx, stream, sum(made)), expect("the count acknowledged", int(info.AckFloor.Stream), sum(made)))
		},
	}, err
}
