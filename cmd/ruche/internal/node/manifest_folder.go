package node

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"google.golang.org/protobuf/encoding/protojson"

	"github.com/ruchehq/ruche/cluster"
	"github.com/ruchehq/ruche/fsm"
	"github.com/ruchehq/ruche/internal/disk"
	"github.com/ruchehq/ruche/internal/pki"
	"github.com/ruchehq/ruche/internal/secret"
	"github.com/ruchehq/ruche/internal/store"
)

// applicantFolder implements manifest.Folder.
type applicantFolder struct {
	*folder
	operator []byte
	// replaces is set while the folder holds a removed node. Its data stays until the cluster has admitted the new one.
	replaces bool
}

// open readies an empty folder, and returns the promise that it has from an earlier start. It keeps the key of that start too.
func (f *applicantFolder) open() (*store.Promise, error) {
	// A crash can come after a removed node's folder was marked unfinished. That node's key must never run with an empty log.
	if f.has(nextKeyFile) && f.has(unfinishedFile) {
		if err := f.rename(nextKeyFile, keyFile); err != nil {
			return nil, err
		}
	}
	if err := f.prepare(); err != nil {
		return nil, err
	}
	data, err := os.ReadFile(filepath.Join(f.dir, promiseFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	promise := &store.Promise{}
	if err := protojson.Unmarshal(data, promise); err != nil {
		return nil, fmt.Errorf("%s is damaged: %w; the folder has no data yet, so empty it", filepath.Join(f.dir, promiseFile), err)
	}
	return promise, nil
}

// prepareNextKey gives the node its key, beside that of the removed node.
func (f *applicantFolder) prepareNextKey(ctx context.Context) (err error) {
	if err := awaitFree(ctx, f.dir); err != nil {
		return err
	}
	f.key, err = pki.NewKey()
	if err != nil {
		return err
	}
	f.ID = f.key.NodeID()
	return disk.WriteFile(filepath.Join(f.dir, nextKeyFile), f.key.PEM())
}

func (f *applicantFolder) SavePromise(promise *store.Promise) error {
	if promise == nil {
		return f.remove(promiseFile)
	}
	data, err := protojson.Marshal(promise)
	if err != nil {
		return err
	}
	return disk.WriteFile(filepath.Join(f.dir, promiseFile), data)
}

func (f *applicantFolder) Found(clusterID string, founders []*store.Node) (err error) {
	f.ClusterID = clusterID
	f.ca, err = pki.NewCA(clusterID)
	if err != nil {
		return err
	}
	operator := f.operator
	if operator == nil {
		// Nobody has this token. "ruche admin operator-token" replaces it.
		operator = secret.Hash(secret.New())
	}
	genesis := fsm.Genesis(clusterID, pki.Hash(f.ca.Cert), operator, founders[0], founders[1:]...)
	if err := cluster.Bootstrap(f.dir, f.ID, genesis); err != nil {
		return err
	}
	return f.save()
}

func (f *applicantFolder) Join(answer *store.ManifestAnswer) error {
	if f.replaces {
		// In one step, this turns a complete folder into an unfinished one.
		if err := f.rename(metadataFile, unfinishedFile); err != nil {
			return err
		}
		if _, err := f.open(); err != nil {
			return err
		}
	}
	return f.saveJoined(answer.Joined, answer.Genesis)
}

func (f *folder) rename(from, to string) error {
	if err := os.Rename(filepath.Join(f.dir, from), filepath.Join(f.dir, to)); err != nil {
		return err
	}
	return disk.SyncDir(f.dir)
}

// remove durably deletes those of the files that exist.
func (f *folder) remove(names ...string) error {
	for _, name := range names {
		if !f.has(name) {
			continue
		}
		if err := errors.Join(os.Remove(filepath.Join(f.dir, name)), disk.SyncDir(f.dir)); err != nil {
			return err
		}
	}
	return nil
}
