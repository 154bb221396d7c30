// Package node wires a data folder, package cluster and package transport into
// a running node, and makes the folders of new ones.
package node

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ruchehq/ruche/cluster"
	"github.com/ruchehq/ruche/internal/build"
	"github.com/ruchehq/ruche/internal/disk"
	"github.com/ruchehq/ruche/internal/pki"
	"github.com/ruchehq/ruche/internal/store"
	"github.com/ruchehq/ruche/internal/wire"
)

// The files of a data folder. The metadata is written last, so a folder that has it is complete.
const (
	metadataFile    = "node.json"
	keyFile         = "node.key"
	logFile         = "raft.db"
	snapshotsFolder = "snapshots"
	unfinishedFile  = "unfinished"
	// promiseFile holds the promise of an empty node that starts from a manifest.
	promiseFile = "promise.json"
	// nextKeyFile holds the key under which a removed node asks to join again.
	nextKeyFile = "next.key"
	// lockFile is locked by the process that serves the folder from a manifest.
	lockFile = ".lock"
	// restoreFolder holds the archive of a backup that is being restored. With its dot, it does not count as in the way.
	restoreFolder = ".restore"
)

// ErrEmpty means that a folder holds no node.
var ErrEmpty = errors.New("it holds no node")

// Identity is what others need to know of a node.
type Identity struct {
	ClusterID, Name, URL string
	// CA is the cluster's certificate, in PEM.
	CA []byte
}

// folder is a data folder's identity, in memory.
type folder struct {
	metadata
	dir string
	key pki.Key
	// ca is the CA as the folder was read or made. While the node runs, keys has the present one.
	ca   *pki.CA
	keys *pki.Keyring
	// certificate is the operator's own for the client port, if there is one.
	certificate *pki.Supplied
	// proxyEndsTLS is set if the client port is only for a proxy, which serves TLS in its place.
	proxyEndsTLS bool
}

// url is plain HTTP only on loopback, or behind a proxy that ends TLS.
func (f *folder) url() string {
	if plain := "http://" + f.ClientAddr; wire.IsLoopbackURL(plain) && f.certificate == nil || f.proxyEndsTLS {
		return plain
	}
	return "https://" + f.ClientAddr
}

func (f *folder) clientListen() string { return cmp.Or(f.ClientListen, f.ClientAddr) }
func (f *folder) peerListen() string   { return cmp.Or(f.PeerListen, f.PeerAddr) }

func (f *folder) member() *store.Node {
	return &store.Node{Id: f.ID, Name: f.Name, Url: f.url(), PeerAddr: f.PeerAddr, Version: build.Version(), Level: store.Level}
}

func (f *folder) identity() Identity {
	return Identity{ClusterID: f.ClusterID, Name: f.Name, URL: f.url(), CA: f.ca.PEM()}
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
	data, err := os.ReadFile(filepath.Join(dir, metadataFile))
	f := &folder{dir: dir}
	switch {
	case errors.Is(err, fs.ErrNotExist) && f.has(logFile) && !f.has(unfinishedFile):
		return nil, f.damaged(metadataFile, errors.New("it is missing"))
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("data folder %s: %w; to start a new cluster, run: ruche admin init --data-dir %[1]s --name NAME; "+
			"to add a node to one, run ruche admin invite, then: ruche admin join - --data-dir %[1]s --name NAME; "+
			"to replace a node that lost its folder, first run: ruche admin remove NAME", dir, ErrEmpty)
	case err != nil:
		return nil, fmt.Errorf("data folder %s: %w", dir, err)
	}
	if err := f.decode(data); err != nil {
		return nil, f.damaged(metadataFile, err)
	}
	if !store.CanRead(f.Format) {
		return nil, fmt.Errorf("data folder %s has format %d, and this build reads up to format %d; upgrade ruche",
			dir, f.Format, store.Format)
	}
	f.key, err = readKey(dir)
	if err != nil {
		return nil, f.damaged(keyFile, err)
	} else if f.key.NodeID() != f.ID {
		return nil, f.damaged(keyFile, errors.New("it is another node's"))
	}
	f.keys, err = pki.OpenKeyring(dir)
	if err != nil {
		return nil, f.damaged("the CA", err)
	}
	f.ca = f.keys.Current()
	return f, nil
}

func (f *folder) damaged(file string, cause error) error {
	if errors.Is(cause, fs.ErrPermission) {
		return fmt.Errorf("data folder %s: %w; run this as the folder's owner", f.dir, cause)
	}
	return cluster.Damaged(f.dir, fmt.Errorf("%s: %w", file, cause))
}

func (f *folder) has(name string) bool {
	_, err := os.Lstat(filepath.Join(f.dir, name))
	return err == nil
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
	data, err := f.encode()
	if err != nil {
		return err
	}
	f.keys, err = pki.CreateKeyring(f.dir, f.ca)
	if err != nil {
		return err
	}
	if err := disk.WriteFile(filepath.Join(f.dir, unfinishedFile), data); err != nil {
		return err
	}
	// In one step, so that no folder is ever both complete and marked unfinished.
	if err := os.Rename(filepath.Join(f.dir, unfinishedFile), filepath.Join(f.dir, metadataFile)); err != nil {
		return err
	}
	return disk.SyncDir(f.dir)
}

// prepare readies a folder for a new node and gives it its key. The folder must be empty, or marked as left by an
// unfinished init, join or restore. Such a node has never run, so its log can be deleted safely.
func (f *folder) prepare() error {
	if err := os.MkdirAll(f.dir, 0o700); err != nil {
		return fmt.Errorf("cannot make the data folder: %w", err)
	}
	entries, err := os.ReadDir(f.dir)
	if err != nil {
		return err
	}
	if i := slices.IndexFunc(entries, isInTheWay); i >= 0 && !f.has(unfinishedFile) {
		return fmt.Errorf("data folder %s is not empty: it holds %s; use an empty folder", f.dir, entries[i].Name())
	}
	if err := disk.WriteFile(filepath.Join(f.dir, unfinishedFile), nil); err != nil {
		return err
	}
	if err := errors.Join(os.RemoveAll(filepath.Join(f.dir, logFile)), os.RemoveAll(filepath.Join(f.dir, snapshotsFolder))); err != nil {
		return err
	}
	// A join may have been accepted for the key that is there.
	f.key, err = readKey(f.dir)
	if err != nil {
		f.key, err = pki.NewKey()
		if err != nil {
			return err
		}
	}
	f.ID = f.key.NodeID()
	return errors.Join(disk.WriteFile(filepath.Join(f.dir, keyFile), f.key.PEM()), disk.SyncDir(filepath.Dir(f.dir)))
}

// isInTheWay ignores the files that a fresh volume, a file manager or an interrupted write leaves.
func isInTheWay(entry fs.DirEntry) bool {
	name := entry.Name()
	return name != "lost+found" && !strings.HasPrefix(name, ".") && !strings.HasPrefix(name, unfinishedFile)
}
