// Package pages follows the API's paged lists.
package pages

import (
	"context"
	"math"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// Page is the reply to a list.
type Page interface {
	proto.Message
	GetNextPageToken() string
}

// All follows a list to its end, and returns one reply that holds every item.
func All[Req proto.Message, Res Page](ctx context.Context, list func(context.Context, Req) (Res, error), req Req) (Res, error) {
	return First(ctx, math.MaxInt, list, req)
}

// First joins at most so many pages. The reply has a token if more follow.
func First[Req proto.Message, Res Page](ctx context.Context, most int, list func(context.Context, Req) (Res, error), req Req) (Res, error) {
	all, err := list(ctx, req)
	for ; err == nil && all.GetNextPageToken() != "" && most > 1; most-- {
		setText(req, "page_token", all.GetNextPageToken())
		var next Res
		next, err = list(ctx, req)
		if err != nil {
			break
		}
		for field, items := range next.ProtoReflect().Range {
			for i := 0; field.IsList() && i < items.List().Len(); i++ {
				all.ProtoReflect().Mutable(field).List().Append(items.List().Get(i))
			}
		}
		setText(all, "next_page_token", next.GetNextPageToken())
	}
	return all, err
}

func setText(message proto.Message, name protoreflect.Name, text string) {
	fields := message.ProtoReflect()
	fields.Set(fields.Descriptor().Fields().ByName(name), protoreflect.ValueOfString(text))
}
