// Package node wires a data folder, package cluster and package transport into
// a running node, and makes the folders of new ones.
package node

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ruchehq/ruche/internal/disk"
	"github.com/ruchehq/ruche/internal/pki"
	"github.com/ruchehq/ruche/internal/store"
)

// The files of a data folder, besides the log and snapshots. The record is
// written last, so a folder that has one is complete.
const (
	recordFile     = "node.json"
	keyFile        = "node.key"
	caFile         = "ca.pem"
	caKeyFile      = "ca.key"
	logFile        = "raft.db"
	unfinishedFile = "unfinished"
)

// ErrEmpty means that a folder holds no node.
var ErrEmpty = errors.New("it holds no node")

// Identity is what others need to know of a node.
type Identity struct {
	ClusterID, Name, URL string
	// CA is the cluster's certificate, in PEM.
	CA []byte
}

// record is the content of node.json.
type record struct {
	Format       int    `json:"format"`
	ClusterID    string `json:"clusterId"`
	ID           string `json:"id"`
	Name         string `json:"name"`
	URL          string `json:"url"`
	PeerAddr     string `json:"peerAddr"`
	ClientListen string `json:"clientListen"`
	PeerListen   string `json:"peerListen"`
}

// folder is a data folder's identity, in memory.
type folder struct {
	record
	dir string
	key pki.Key
	ca  *pki.CA
}

func (f *folder) member() *store.Node {
	return &store.Node{Id: f.ID, Name: f.Name, Url: f.URL, PeerAddr: f.PeerAddr}
}

func (f *folder) identity() Identity {
	return Identity{ClusterID: f.ClusterID, Name: f.Name, URL: f.URL, CA: f.ca.PEM()}
}

// Identify says which node a folder holds.
func Identify(dataDir string) (Identity, error) {
	f, err := load(dataDir)
	if err != nil {
		return Identity{}, err
	}
	return f.identity(), nil
}

func load(dir string) (*folder, error) {
	data, err := os.ReadFile(filepath.Join(dir, recordFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("data folder %s: %w; to start a new cluster, run: ruche admin init --data-dir %[1]s --name NAME; "+
			"to add a node to one, or replace a node that lost its folder, run ruche admin invite, "+
			"then, with a name and addresses that no node has had: ruche admin join --data-dir %[1]s --name NAME TOKEN", dir, ErrEmpty)
	} else if err != nil {
		return nil, fmt.Errorf("data folder %s: %w", dir, err)
	}
	f := &folder{dir: dir}
	if err := json.Unmarshal(data, &f.record); err != nil {
		return nil, f.damaged(recordFile, err)
	}
	if f.Format != store.Format {
		return nil, fmt.Errorf("data folder %s has format %d, and this build reads format %d; upgrade ruche",
			dir, f.Format, store.Format)
	}
	if f.key, err = readKey(dir); err != nil {
		return nil, f.damaged(keyFile, err)
	} else if f.key.NodeID() != f.ID {
		return nil, f.damaged(keyFile, errors.New("it is another node's"))
	}
	cert, err := os.ReadFile(filepath.Join(dir, caFile))
	key, keyErr := os.ReadFile(filepath.Join(dir, caKeyFile))
	if err = errors.Join(err, keyErr); err == nil {
		f.ca, err = pki.ParseCA(cert, key)
	}
	if err != nil {
		return nil, f.damaged(caFile+" or "+caKeyFile, err)
	}
	return f, nil
}

func (f *folder) damaged(file string, cause error) error {
	return fmt.Errorf("data folder %s is damaged: %s: %w; move the folder aside and join again under a new name and addresses, "+
		"with: ruche admin invite, then ruche admin join", f.dir, file, cause)
}

func readKey(dir string) (pki.Key, error) {
	data, err := os.ReadFile(filepath.Join(dir, keyFile))
	if err != nil {
		return pki.Key{}, err
	}
	return pki.ParseKey(data)
}

// save completes a folder whose key and log are in place.
func (f *folder) save() error {
	data, err := json.MarshalIndent(f.record, "", "  ")
	if err != nil {
		return err
	}
	for _, file := range []struct {
		name string
		data []byte
	}{{caFile, f.ca.PEM()}, {caKeyFile, f.ca.Key.PEM()}, {unfinishedFile, append(data, '\n')}} {
		if err := disk.WriteFile(filepath.Join(f.dir, file.name), file.data); err != nil {
			return err
		}
	}
	// In one step, so that no folder is ever both complete and marked unfinished.
	if err := os.Rename(filepath.Join(f.dir, unfinishedFile), filepath.Join(f.dir, recordFile)); err != nil {
		return err
	}
	return disk.SyncDir(f.dir)
}

// claim readies a folder for a new node and gives it its key. The folder must
// be empty, or marked as left by an init or join that did not finish: such a
// node has never run, so it has promised nothing.
func (f *folder) claim() error {
	if err := os.MkdirAll(f.dir, 0o700); err != nil {
		return fmt.Errorf("cannot make the data folder: %w", err)
	}
	entries, err := os.ReadDir(f.dir)
	if err != nil {
		return err
	}
	has := func(name string) bool {
		return slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() == name })
	}
	if i := slices.IndexFunc(entries, isInTheWay); i >= 0 && !has(unfinishedFile) {
		return fmt.Errorf("data folder %s is not empty: it holds %s; use an empty folder", f.dir, entries[i].Name())
	}
	if err := disk.WriteFile(filepath.Join(f.dir, unfinishedFile), nil); err != nil {
		return err
	}
	if err := os.RemoveAll(filepath.Join(f.dir, logFile)); err != nil {
		return err
	}
	// A join may have been accepted for the key that is there.
	if f.key, err = readKey(f.dir); err != nil {
		if f.key, err = pki.NewKey(); err != nil {
			return err
		}
	}
	f.ID = f.key.NodeID()
	return errors.Join(disk.WriteFile(filepath.Join(f.dir, keyFile), f.key.PEM()), disk.SyncDir(filepath.Dir(f.dir)))
}

// isInTheWay lets pass what a fresh volume, a file manager or a cut-off write leaves.
func isInTheWay(entry fs.DirEntry) bool {
	name := entry.Name()
	return name != "lost+found" && !strings.HasPrefix(name, ".") && !strings.HasPrefix(name, unfinishedFile)
}
