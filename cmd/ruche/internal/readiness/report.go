package readiness

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/api/client"
	"github.com/ruchehq/ruche/cmd/ruche/internal/format/duration"
	"github.com/ruchehq/ruche/internal/store"
)

// backupAge is the age past which a backup is not recent. It leaves a nightly one some slack.
const backupAge = 26 * time.Hour

// Report is a ruche.check.v1 document.
type Report struct {
	Schema       string    `json:"schema"`
	Time         time.Time `json:"time"`
	ClusterID    string    `json:"clusterId"`
	Epoch        uint64    `json:"epoch,string"`
	SchemaDigest string    `json:"schemaDigest"`
	Passed       bool      `json:"passed"`
	Rules        []Rule    `json:"rules"`
	Record       *Record   `json:"record,omitempty"`
	Warnings     []string  `json:"warnings"`
	Digest       string    `json:"digest,omitempty"`
}

// Rule is the result for one rule. A failure is its last line of evidence.
type Rule struct {
	ID       string   `json:"id"`
	Title    string   `json:"title"`
	Passed   bool     `json:"passed"`
	Evidence []string `json:"evidence"`
}

// Record is how a workload record stands with the cluster.
type Record struct {
	Swarm           string   `json:"swarm"`
	Digest          string   `json:"digest"`
	MissingFeatures []string `json:"missingFeatures"`
	// Applied is set if applying it would change nothing.
	Applied bool `json:"applied"`
}

func newReport() *Report {
	return &Report{Schema: "ruche.check.v1", Time: time.Now().UTC().Truncate(time.Second), Passed: true, Warnings: []string{}}
}

func (r *Report) add(rule Rule) {
	r.Rules, r.Passed = append(r.Rules, rule), r.Passed && rule.Passed
}

// Warn adds what deserves attention and breaks no rule.
func (r *Report) Warn(format string, args ...any) {
	r.Warnings = append(r.Warnings, fmt.Sprintf(format, args...))
}

func (r *Report) inspect(ctx context.Context, operator *client.Client) error {
	contract, err := operator.Describe(ctx, &api.DescribeRequest{})
	if err != nil {
		return err
	}
	status, err := operator.GetStatus(ctx, &api.GetStatusRequest{})
	if err != nil {
		return err
	}
	r.ClusterID, r.Epoch, r.SchemaDigest = status.Header.GetClusterId(), status.Epoch, contract.SchemaDigest
	r.warnOf(status)
	return nil
}

func (r *Report) warnOf(status *api.GetStatusResponse) {
	voters := 0
	for _, node := range status.Nodes {
		if node.Voter {
			voters++
		}
		if !node.Healthy {
			r.Warn("node %s is not healthy; see ruche admin status", node.Name)
		}
	}
	if voters == 1 {
		r.Warn("there is one voter, so the cluster stops when it does; add two nodes")
	} else if voters%2 == 0 {
		r.Warn("there are %d voters, an even count, which survives no more failures than %d; add a node or remove one", voters, voters-1)
	}
	if age := r.Time.Sub(status.BackupTime.AsTime()); status.BackupTime == nil {
		r.Warn("no backup has been taken; run ruche admin backup FILE")
	} else if age > backupAge {
		r.Warn("the last backup was %s ago; run ruche admin backup FILE", duration.Rough(age))
	}
	if advice := UpgradeAdvice(status, "ruche admin upgrade"); advice != "" {
		r.Warn("the %s", advice)
	}
	if status.TokensHeld {
		r.Warn("the tokens of the restored backup are held; end those that should not work, then run ruche admin admit-tokens")
	}
	for _, alarm := range status.Alarms {
		r.Warn("%s", alarm)
	}
}

// UpgradeAdvice says how to finish an upgrade, in words that follow "the". It is empty if this build and the nodes
// have nothing beyond the cluster's feature level.
func UpgradeAdvice(status *api.GetStatusResponse, command string) string {
	newest := uint32(store.Level)
	var behind []string
	for _, node := range status.Nodes {
		newest = max(newest, node.Level)
		if node.Level <= status.Level {
			behind = append(behind, node.Name)
		}
	}
	switch {
	case newest <= status.Level || len(status.Nodes) == 0:
		return ""
	case len(behind) > 0:
		return fmt.Sprintf("cluster is at feature level %d; for level %d, upgrade %s, and then run: %s",
			status.Level, newest, strings.Join(behind, ", "), command)
	}
	return fmt.Sprintf("cluster is at feature level %d, and every node has more; turn that on with: %s", status.Level, command)
}

// SetDigest sets the digest: the SHA-256 of the rest, as JSON with sorted keys and no spaces.
func (r *Report) SetDigest() {
	r.Digest = ""
	// A report holds only what JSON can.
	plain, _ := json.Marshal(r)
	text := jsontext.Value(plain)
	_ = text.Canonicalize(jsontext.EscapeForJS(true))
	r.Digest = fmt.Sprintf("sha256:%x", sha256.Sum256(text))
}
