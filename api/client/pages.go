package client

import (
	"context"
	"slices"

	"github.com/ruchehq/ruche/api"
)

// pageLimit is the most items that the cluster gives in one page.
const pageLimit = 1000

// AllInputs returns the states and results of the task's prerequisites, if it was sent with WithInputs. Unlike the field
// Inputs, it has those that did not fit in the reply to the Take, and leaves out the children that the task has waited for.
func (t *Task) AllInputs(ctx context.Context) ([]*api.Input, error) {
	inputs, err := withRemainingPages(ctx, t, t.Inputs, t.prerequisitesToken(t.Inputs, t.InputsPageToken), t.inputsPage)
	return slices.DeleteFunc(inputs, func(input *api.Input) bool { return !input.Prerequisite }), err
}

// prerequisitesToken returns the token that follows a page of inputs, unless no prerequisite can follow. Inputs are in
// the order sent, and a prerequisite was sent before its task.
func (t *Task) prerequisitesToken(page []*api.Input, token string) string {
	if len(page) > 0 && page[len(page)-1].MessageId > t.MessageId {
		return ""
	}
	return token
}

// pageReader returns one page of a list, and the token of the next.
type pageReader[T any] func(ctx context.Context, token string) (items []T, next string, err error)

// withRemainingPages returns the first items of a list, followed by the pages from a token on. With no token there are none.
func withRemainingPages[T any](ctx context.Context, t *Task, first []T, token string, read pageReader[T]) ([]T, error) {
	if token == "" {
		return slices.Clone(first), nil
	}
	rest, err := readPages(ctx, t, token, read)
	if err != nil {
		return nil, err
	}
	return slices.Concat(first, rest), nil
}

func readPages[T any](ctx context.Context, t *Task, token string, read pageReader[T]) (all []T, err error) {
	for more := true; more && err == nil; more = token != "" {
		err = t.retry(ctx, func() error {
			items, next, err := read(ctx, token)
			if err == nil {
				all, token = append(all, items...), next
			}
			return err
		})
	}
	return all, err
}

func (t *Task) inputsPage(ctx context.Context, token string) ([]*api.Input, string, error) {
	page, err := t.lease.client.ListInputs(ctx, &api.ListInputsRequest{DeliveryId: t.Id, Limit: pageLimit, PageToken: token})
	return page.GetInputs(), t.prerequisitesToken(page.GetInputs(), page.GetNextPageToken()), err
}

func (t *Task) memosPage(ctx context.Context, token string) ([]*api.Memo, string, error) {
	page, err := t.lease.client.ListMemos(ctx, &api.ListMemosRequest{DeliveryId: t.Id, Limit: pageLimit, PageToken: token})
	return page.GetMemos(), page.GetNextPageToken(), err
}

func (t *Task) childrenPage(ctx context.Context, token string) ([]*api.Input, string, error) {
	page, err := t.lease.client.ListChildren(ctx, &api.ListChildrenRequest{DeliveryId: t.Id, Limit: pageLimit, PageToken: token})
	return page.GetChildren(), page.GetNextPageToken(), err
}

func indexBy[T any](items []T, key func(T) string) map[string]T {
	index := make(map[string]T, len(items))
	for _, item := range items {
		index[key(item)] = item
	}
	return index
}
