package main

import (
	"context"
	"fmt"
)

// keyStore is compare-and-swap, as all three systems have it. Revision 0 means that the key must not exist.
type keyStore interface {
	swap(ctx context.Context, key, value string, parent uint64) (revision uint64, err error)
	get(ctx context.Context, key string) (value string, revision uint64, err error)
}

func keysFor(tag string, callers int) []string {
	keys := make([]string, callers)
	for caller := range keys {
		keys[caller] = fmt.Sprint(tag, "-", caller)
	}
	return keys
}

// swapJob gives each caller a key of its own. Each swap names the previous revision, so checking the last one checks them all.
func swapJob(store keyStore, tag string, callers int) job {
	keys, revisions := keysFor(tag, callers), make([]uint64, callers)
	return job{
		call: func(ctx context.Context, caller, n int) (err error) {
			revisions[caller], err = store.swap(ctx, keys[caller], valueOf(caller, n), revisions[caller])
			return err
		},
		verify: func(ctx context.Context, made []int) error {
			return forEach(ctx, callers, callers, func(ctx context.Context, caller int) error {
				return checkKey(ctx, store, keys[caller], valueOf(caller, made[caller]), revisions[caller])
			})
		},
	}
}

func checkKey(ctx context.Context, store keyStore, key, wantValue string, wantRevision uint64) error {
	value, revision, err := store.get(ctx, key)
	if err == nil && (value != wantValue || revision != wantRevision) {
		err = fmt.Errorf("key %s holds %.20q at revision %d, and should hold %.20q at %d", key, value, revision, wantValue, wantRevision)
	}
	return err
}

// readJob checks each answer as it comes.
func readJob(ctx context.Context, store keyStore, tag string, callers int) (job, error) {
	keys, values, revisions := keysFor(tag, callers), make([]string, callers), make([]uint64, callers)
	read := func(ctx context.Context, caller int) error {
		return checkKey(ctx, store, keys[caller], values[caller], revisions[caller])
	}
	err := forEach(ctx, callers, callers, func(ctx context.Context, caller int) (err error) {
		values[caller] = valueOf(caller, 0)
		revisions[caller], err = store.swap(ctx, keys[caller], values[caller], 0)
		return err
	})
	return job{
		call:   func(ctx context.Context, caller, _ int) error { return read(ctx, caller) },
		verify: func(ctx context.Context, _ []int) error { return forEach(ctx, callers, callers, read) },
	}, err
}
