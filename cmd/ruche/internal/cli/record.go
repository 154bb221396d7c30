package cli

import (
	"context"
	"errors"

	"github.com/ruchehq/ruche/cmd/ruche/internal/format/document"
	"github.com/ruchehq/ruche/cmd/ruche/internal/format/workload"
	"github.com/ruchehq/ruche/internal/refuse"
	"github.com/ruchehq/ruche/internal/wire"
)

// readRecord also settles the swarm: a typed --swarm comes before the record's, and a variable does not.
func (a *app) readRecord(ctx context.Context, path string) (*workload.Record, error) {
	text, err := a.readDocument(ctx, path)
	if err != nil {
		return nil, err
	}
	record, err := workload.Parse(text)
	if err != nil {
		return nil, inFile(path, err)
	}
	if a.wasTyped("swarm") && a.swarm != "" {
		if err := checkName(a.swarm); err != nil {
			return nil, refuse.Invalid("--swarm: %v", err)
		}
		record.Swarm = wire.Fold(a.swarm)
	}
	a.swarm = record.Swarm
	a.ignoreRepository()
	return record, nil
}

func inFile(path string, err error) error {
	if problems, _ := errors.AsType[document.Problems](err); len(problems) > 1 {
		return withDetails(refuse.Invalid("%s has %d problems:", sourceName(path), len(problems)), problems, document.Problem.String)
	}
	return refuse.Invalid("%s: %v", sourceName(path), err)
}
