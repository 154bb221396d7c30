package node

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cluster"
	"github.com/ruchehq/ruche/internal/pki"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/sleep"
	"github.com/ruchehq/ruche/internal/store"
	"github.com/ruchehq/ruche/transport"
)

const (
	invitePrefix = "ruche_invite_"
	// joinRounds is how often each address is tried, for a cluster that is starting or electing.
	joinRounds  = 10
	joinPause   = 300 * time.Millisecond
	joinTimeout = 5 * time.Second
)

// invite is what an invite token holds.
type invite struct {
	Secret    string   `json:"secret"`
	CAHash    string   `json:"ca"`
	PeerAddrs []string `json:"peers"`
}

// Invite returns a token that lets one node join. A ttl of 0 takes the default.
func Invite(ctx context.Context, c *client.Client, ttl time.Duration) (token string, expires time.Time, err error) {
	secret, hash := client.NewToken()
	request := &api.CreateInviteRequest{SecretHash: hash}
	if ttl != 0 {
		request.Ttl = durationpb.New(ttl)
	}
	created, err := c.CreateInvite(ctx, request)
	if err != nil {
		return "", time.Time{}, err
	}
	token, err = invite{secret, created.CaHash, created.PeerAddrs}.token()
	return token, created.ExpireTime.AsTime(), err
}

func (i invite) token() (string, error) {
	data, err := json.Marshal(i)
	return invitePrefix + base64.RawURLEncoding.EncodeToString(data), err
}

func parseInvite(token string) (invite, error) {
	var i invite
	// Mail and terminals break long lines.
	encoded, ok := strings.CutPrefix(strings.Join(strings.Fields(token), ""), invitePrefix)
	data, err := base64.RawURLEncoding.DecodeString(encoded)
	if !ok || err != nil || json.Unmarshal(data, &i) != nil || len(i.PeerAddrs) == 0 {
		return i, refuse.Invalid("that is not a whole invite; copy all that ruche admin invite printed, from " + invitePrefix + " on")
	}
	return i, nil
}

// Join redeems an invite and makes the new node's data folder. It is safe to repeat.
func Join(ctx context.Context, s Settings, token string) (Identity, error) {
	i, err := parseInvite(token)
	if err != nil {
		return Identity{}, err
	}
	f, err := s.folder()
	if err != nil {
		return Identity{}, err
	}
	switch existing, err := load(f.dir); {
	case err == nil && pki.Hash(existing.ca.Cert) == i.CAHash &&
		existing.Name == f.Name && existing.ClientAddr == f.ClientAddr && existing.PeerAddr == f.PeerAddr:
		// Only the cluster knows whether the node is still a member.
		_, err := i.redeem(ctx, existing)
		return existing.identity(), err
	case err == nil:
		return Identity{}, existing.errOccupied()
	case !errors.Is(err, ErrEmpty):
		return Identity{}, err
	}
	// A busy port is best found before the cluster has recorded it.
	if err := f.checkPortsFree(ctx); err != nil {
		return Identity{}, err
	}
	if err := f.prepare(); err != nil {
		return Identity{}, err
	}
	joined, err := i.redeem(ctx, f)
	if err != nil {
		return Identity{}, err
	}
	f.Seeds = strings.Join(i.PeerAddrs, " ")
	if err := f.saveJoined(joined, nil); err != nil {
		return Identity{}, err
	}
	return f.identity(), nil
}

// saveJoined completes a prepared folder with what the cluster gave. Only a founder has a genesis; any other starts with an empty log.
func (f *folder) saveJoined(joined *store.JoinResponse, genesis *store.Batch) (err error) {
	f.ClusterID = joined.GetHeader().GetClusterId()
	f.ca, err = pki.ParseCA(joined.CaCertificate, joined.CaKey)
	if err != nil {
		return err
	}
	if genesis != nil {
		err = cluster.Bootstrap(f.dir, f.ID, genesis)
	} else {
		err = cluster.PrepareJoin(f.dir, f.ID)
	}
	if err != nil {
		return err
	}
	return f.save()
}

func (i invite) redeem(ctx context.Context, f *folder) (*store.JoinResponse, error) {
	var failures []string
	for range joinRounds {
		failures = nil
		for _, addr := range i.PeerAddrs {
			bounded, cancel := context.WithTimeout(ctx, joinTimeout)
			joined, err := transport.Join(bounded, addr, i.CAHash, i.Secret, f.key, f.member())
			cancel()
			switch reason := api.ReasonOf(err); {
			case err == nil:
				return joined, nil
			case reason != "" && reason != api.ReasonNoCoordinator && reason != api.ReasonOutcomeUnknown:
				return nil, err
			}
			failures = append(failures, err.Error())
		}
		if !sleep.For(ctx, joinPause) {
			return nil, ctx.Err()
		}
	}
	return nil, fmt.Errorf("no node took the invite (%s); check that the cluster is running and that its peer "+
		"addresses can be reached from here, then run this again", strings.Join(failures, "; "))
}
