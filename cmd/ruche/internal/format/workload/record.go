// Package workload reads, checks and writes ruche.workload.v1 records. It never touches the network.
package workload

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/ruchehq/ruche/api"
	"github.com/ruchehq/ruche/cmd/ruche/internal/format/duration"
	"github.com/ruchehq/ruche/internal/grant"
)

// Schema names the format.
const Schema = "ruche.workload.v1"

// Record describes a swarm. Those that this package returns have each name, grant and path in its canonical form.
type Record struct {
	Schema      string              `json:"schema" yaml:"schema"`
	Swarm       string              `json:"swarm,omitempty" yaml:"swarm"`
	Description string              `json:"description,omitempty" yaml:"description,omitempty"`
	Requires    []string            `json:"requires,omitempty" yaml:"requires,omitempty,flow"`
	Groups      map[string]Group    `json:"groups,omitempty" yaml:"groups,omitempty"`
	Agents      map[string]Agent    `json:"agents,omitempty" yaml:"agents,omitempty"`
	Throttles   map[string]Throttle `json:"throttles,omitempty" yaml:"throttles,omitempty"`
	Queues      map[string]Queue    `json:"queues,omitempty" yaml:"queues,omitempty"`
	Schedules   map[string]Schedule `json:"schedules,omitempty" yaml:"schedules,omitempty"`
	Routing     Routing             `json:"routing,omitzero" yaml:"routing,omitempty"`
	Evidence    []Evidence          `json:"evidence,omitempty" yaml:"evidence,omitempty"`
	Continuity  Continuity          `json:"continuity,omitzero" yaml:"continuity,omitempty"`
}

// Group gives its authority to each member.
type Group struct {
	Description string   `json:"description,omitempty" yaml:"description,omitempty"`
	Authority   []string `json:"authority,omitempty" yaml:"authority,omitempty"`
}

// Agent is one identity, and the most that it may do.
type Agent struct {
	Description string     `json:"description,omitempty" yaml:"description,omitempty"`
	Groups      []string   `json:"groups,omitempty" yaml:"groups,omitempty,flow"`
	Authority   []string   `json:"authority,omitempty" yaml:"authority,omitempty"`
	Owns        []string   `json:"owns,omitempty" yaml:"owns,omitempty"`
	Continuity  Continuity `json:"continuity,omitzero" yaml:"continuity,omitempty"`
}

// Routing is for information only: nothing is created from it, and nothing connects to it.
type Routing struct {
	Queues    []string `json:"queues,omitempty" yaml:"queues,omitempty,flow"`
	Endpoints []string `json:"endpoints,omitempty" yaml:"endpoints,omitempty"`
}

// Evidence is something that a person has reviewed.
type Evidence struct {
	Description string `json:"description,omitempty" yaml:"description,omitempty"`
	Digest      string `json:"digest" yaml:"digest"`
	Reviewer    string `json:"reviewer" yaml:"reviewer"`
	Date        string `json:"date" yaml:"date"`
}

// Continuity says what an agent takes offline, and for how long.
type Continuity struct {
	Keys   []string `json:"keys,omitempty" yaml:"keys,omitempty"`
	MaxAge string   `json:"maxAge,omitempty" yaml:"maxAge,omitempty"`
}

// stored returns the JSON that a cluster stores. It omits the swarm's name, so that one record can set up several swarms.
func (r *Record) stored() string {
	nameless := *r
	nameless.Swarm = ""
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	// Strings, lists and maps always encode.
	_ = encoder.Encode(nameless)
	return text.String()
}

// FromCluster reads the record that a cluster stored for a swarm. An empty string gives an empty record.
func FromCluster(swarm, stored string) (*Record, error) {
	r := &Record{Schema: Schema}
	if stored != "" {
		if err := json.Unmarshal([]byte(stored), r); err != nil || r.Schema != Schema {
			return nil, fmt.Errorf("the swarm's record is no %s; upgrade ruche, or apply one that is", Schema)
		}
	}
	r.Swarm = swarm
	return r, nil
}

// Digest is the same for records that differ only in layout, comments, letter case of names, or swarm.
func (r *Record) Digest() string {
	return fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(r.stored())))
}

// YAML returns the record as people edit it.
func (r *Record) YAML() (string, error) {
	var text bytes.Buffer
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	err := encoder.Encode(r)
	return text.String(), err
}

// Workload returns what to plan or apply. Its agents have no tokens yet.
func (r *Record) Workload() *api.Workload {
	w := &api.Workload{Record: r.stored()}
	for _, name := range slices.Sorted(maps.Keys(r.Agents)) {
		stated := &api.StatedAgent{Name: name, Groups: r.Agents[name].Groups}
		for _, text := range r.grantsOf(r.Agents[name]) {
			// Reading the record has checked it.
			parsed, _ := grant.Parse(text)
			stated.Authority = append(stated.Authority, parsed)
		}
		w.Agents = append(w.Agents, stated)
	}
	r.addFlow(w)
	return w
}

// grantsOf returns an agent's grants: those of its groups, its own, and a claim on each path that it owns.
func (r *Record) grantsOf(agent Agent) (all []string) {
	for _, group := range agent.Groups {
		if len(all) > maxList {
			// The record will be refused, and each append searches the whole list.
			break
		}
		all = appendUnique(all, r.Groups[group].Authority...)
	}
	all = appendUnique(all, agent.Authority...)
	for _, path := range agent.Owns {
		all = appendUnique(all, claimOn(path))
	}
	return all
}

func claimOn(path string) string {
	return grant.Text(api.Action_ACTION_CLAIM, grant.Path+path)
}

// appendUnique appends the strings that are not yet in the list.
func appendUnique(list []string, more ...string) []string {
	for _, text := range more {
		if !slices.Contains(list, text) {
			list = append(list, text)
		}
	}
	return list
}

// ContinuityOf returns an agent's settings. A maxAge of 0 is no limit.
func (r *Record) ContinuityOf(agent string) (keys []string, maxAge time.Duration) {
	for _, c := range []Continuity{r.Continuity, r.Agents[agent].Continuity} {
		keys = appendUnique(keys, c.Keys...)
		if age, err := duration.Parse(c.MaxAge); err == nil {
			maxAge = age
		}
	}
	return keys, maxAge
}

// MissingFeatures returns the features that the record needs and a cluster does not have.
func (r *Record) MissingFeatures(contract *api.DescribeResponse) []string {
	needed := []string{"workloads"}
	if len(r.Throttles)+len(r.Queues) > 0 {
		needed = append(needed, api.FeatureFlowControl)
	}
	if len(r.Schedules) > 0 {
		needed = append(needed, api.FeatureSchedules)
	}
	return slices.DeleteFunc(appendUnique(needed, r.Requires...), func(feature string) bool {
		return slices.Contains(contract.GetFeatures(), feature)
	})
}
