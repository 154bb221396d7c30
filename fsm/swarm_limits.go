package fsm

import (
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/store"
	"github.com/ruchehq/ruche/internal/wire"
)

const (
	day  = 24 * time.Hour
	year = 365 * day

	defaultRecipients = 10_000
	// longestRetention is also the default for minRetention, under which nothing is dropped early.
	longestRetention = 10 * year
)

// defaultLimits go into a cluster's first entry; changing them changes only new clusters.
func defaultLimits() *store.Limits {
	return &store.Limits{
		BodyBytes:          wire.DefaultBodyBytes,
		NameBytes:          1 << 10,
		Recipients:         defaultRecipients,
		Steps:              1_000,
		StateBytes:         2 << 30,
		ReceiptBytes:       64 << 30,
		HistoryBytes:       64 << 30,
		EventBytes:         32 << 20,
		CallBytes:          256 << 20,
		OpenConflicts:      1_000,
		MinTtlNs:           int64(time.Second),
		MaxTtlNs:           int64(day),
		ReceiptRetentionNs: int64(day),
		RetentionNs:        int64(30 * day),
		MinRetentionNs:     int64(longestRetention),
		ClientRetentionNs:  int64(10 * time.Minute),
	}
}

func showLimits(l *store.Limits) *api.Limits {
	return &api.Limits{
		BodyBytes:        l.BodyBytes,
		RequestBytes:     wire.MaxRequestBytes,
		NameBytes:        l.NameBytes,
		Recipients:       l.Recipients,
		Steps:            l.Steps,
		StateBytes:       l.StateBytes,
		ReceiptBytes:     l.ReceiptBytes,
		HistoryBytes:     l.HistoryBytes,
		EventBytes:       l.EventBytes,
		CallBytes:        l.CallBytes,
		OpenConflicts:    l.OpenConflicts,
		MinTtl:           showDuration(l.MinTtlNs),
		MaxTtl:           showDuration(l.MaxTtlNs),
		MaxWait:          durationpb.New(maxWait),
		ReceiptRetention: showDuration(l.ReceiptRetentionNs),
		Retention:        showDuration(l.RetentionNs),
		MinRetention:     showDuration(l.MinRetentionNs),
		ClientRetention:  showDuration(l.ClientRetentionNs),
	}
}

// swarmLimits holds a swarm's own limits. merged caches the result of applying them to base, the cluster's limits.
type swarmLimits struct {
	own          *api.Limits
	base, merged *store.Limits
}

// ownLimitsOf returns nil for a swarm that follows the cluster.
func ownLimitsOf(swarm *store.Swarm) *api.Limits {
	if len(swarm.GetLimits()) == 0 {
		return nil
	}
	return mustDecode(swarm.Limits, &api.Limits{})
}

func (m *machine) limitsOf(swarm string) *store.Limits {
	l := m.swarmLimits[swarm]
	if l == nil {
		return m.root.Limits
	}
	if l.base != m.root.Limits {
		// Each of the swarm's own limits was checked when it was set.
		l.base = m.root.Limits
		l.merged, _ = withLimits(l.base, l.own)
	}
	return l.merged
}

func (t *tx) limits() *store.Limits {
	return t.limitsOf(t.swarm)
}

func (t *tx) setLimits(req *api.SetLimitsRequest) (*api.SetLimitsResponse, *api.Error) {
	switch asked := req.GetLimits(); {
	case t.meta.GetSwarm() == "" && req.FollowCluster:
		return nil, refuse.Invalid("followCluster is for one swarm; name it in meta.swarm")
	case t.meta.GetSwarm() == "":
		return t.setClusterLimits(req)
	case t.isRemoving(t.swarm):
		return nil, stillRemoving(t.swarm)
	case asked.GetCallBytes() != 0 || asked.GetClientRetention() != nil:
		return nil, refuse.Invalid("callBytes and clientRetention are for the whole cluster; set them without a swarm")
	}
	swarm := proto.CloneOf(t.swarms.Get(t.swarm))
	own := ownLimitsOf(swarm)
	if own == nil || req.FollowCluster {
		own = &api.Limits{}
	}
	// proto.Merge would mix the seconds of one duration with the nanoseconds of another.
	req.GetLimits().ProtoReflect().Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		own.ProtoReflect().Set(field, value)
		return true
	})
	next, err := withLimits(t.root.Limits, own)
	if err != nil {
		return nil, err
	}
	swarm.Limits = encode(own)
	t.swarms.Put(swarm)
	return &api.SetLimitsResponse{Limits: showLimits(next)}, nil
}

func (t *tx) setClusterLimits(req *api.SetLimitsRequest) (*api.SetLimitsResponse, *api.Error) {
	next, err := withLimits(t.root.Limits, req.GetLimits())
	if err != nil {
		return nil, err
	}
	setRoot(t, &t.root.Limits, next)
	return &api.SetLimitsResponse{Limits: showLimits(next)}, nil
}

// withLimits returns a copy of base with those of the asked limits that are set and within range.
func withLimits(base *store.Limits, asked *api.Limits) (next *store.Limits, err *api.Error) {
	next = proto.CloneOf(base)
	count := func(name string, field *uint64, value, lowest, highest uint64) {
		if value != 0 && (value < lowest || value > highest) {
			err = refuse.Invalid("%s must be from %d to %d", name, lowest, highest)
		} else if value != 0 {
			*field = value
		}
	}
	duration := func(name string, field *int64, value *durationpb.Duration, lowest, highest time.Duration) {
		if value != nil && (value.AsDuration() < lowest || value.AsDuration() > highest) {
			err = refuse.Invalid("%s must be from %v to %v", name, lowest, highest)
		} else if value != nil {
			*field = int64(value.AsDuration())
		}
	}
	const mostBytes = 1 << 40
	count("bodyBytes", &next.BodyBytes, asked.GetBodyBytes(), 1, wire.MaxBodyBytes)
	count("requestBytes", new(uint64), asked.GetRequestBytes(), wire.MaxRequestBytes, wire.MaxRequestBytes)
	count("nameBytes", &next.NameBytes, asked.GetNameBytes(), 64, 4<<10)
	count("recipients", &next.Recipients, asked.GetRecipients(), 1, 100_000)
	count("steps", &next.Steps, asked.GetSteps(), 1, maxSteps)
	count("stateBytes", &next.StateBytes, asked.GetStateBytes(), 1<<10, mostBytes)
	count("receiptBytes", &next.ReceiptBytes, asked.GetReceiptBytes(), 1, mostBytes)
	count("historyBytes", &next.HistoryBytes, asked.GetHistoryBytes(), 1<<10, 1<<50)
	count("eventBytes", &next.EventBytes, asked.GetEventBytes(), 1, mostBytes)
	count("callBytes", &next.CallBytes, asked.GetCallBytes(), 1<<10, mostBytes)
	count("openConflicts", &next.OpenConflicts, asked.GetOpenConflicts(), 1, 1_000_000)
	duration("minTtl", &next.MinTtlNs, asked.GetMinTtl(), time.Second, year)
	duration("maxTtl", &next.MaxTtlNs, asked.GetMaxTtl(), time.Second, year)
	duration("maxWait", new(int64), asked.GetMaxWait(), maxWait, maxWait)
	duration("receiptRetention", &next.ReceiptRetentionNs, asked.GetReceiptRetention(), time.Second, year)
	duration("retention", &next.RetentionNs, asked.GetRetention(), time.Second, longestRetention)
	duration("minRetention", &next.MinRetentionNs, asked.GetMinRetention(), 0, longestRetention)
	duration("clientRetention", &next.ClientRetentionNs, asked.GetClientRetention(), 2*maxWait, year)
	if err == nil && next.MinTtlNs > next.MaxTtlNs {
		err = refuse.Invalid("minTtl would be above maxTtl")
	}
	return next, err
}

// checkSize bounds a name, key, subject or other short text.
func (t *tx) checkSize(what, text string) *api.Error {
	return checkBytes(what, text, t.limits().NameBytes, "shorten it")
}

// checkBody bounds a body, value or result.
func (t *tx) checkBody(what, text string) *api.Error {
	return checkBytes(what, text, t.limits().BodyBytes, "attach it as a file, or store it elsewhere and send a reference")
}

func checkBytes(what, text string, limit uint64, advice string) *api.Error {
	if uint64(len(text)) > limit {
		return refuse.With(api.ReasonTooLarge, "%s has %d bytes, and the limit is %d; %s", what, len(text), limit, advice)
	}
	return nil
}
