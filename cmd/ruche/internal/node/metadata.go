package node

import (
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
)

// metadata is the content of node.json. A listen address is empty if it is the advertised one.
type metadata struct {
	Format       uint32 `json:"format"`
	ClusterID    string `json:"clusterId"`
	ID           string `json:"id"`
	Name         string `json:"name"`
	ClientAddr   string `json:"clientAddr"`
	PeerAddr     string `json:"peerAddr"`
	ClientListen string `json:"clientListen"`
	PeerListen   string `json:"peerListen"`
	// Seeds has the invite's peer addresses, with spaces between, for a node that moves before its first contact.
	Seeds    string `json:"seeds,omitempty"`
	Checksum string `json:"checksum"`
}

// checksumOf covers every field in the file, known or not, so that a later format is not mistaken for damage.
func checksumOf(data []byte) (string, error) {
	var fields map[string]any
	if err := json.Unmarshal(data, &fields); err != nil {
		return "", err
	}
	delete(fields, "checksum")
	sorted, err := json.Marshal(fields)
	return fmt.Sprintf("%08x", crc32.ChecksumIEEE(sorted)), err
}

func (r metadata) encode() ([]byte, error) {
	data, err := json.Marshal(r)
	if err != nil {
		return nil, err
	}
	r.Checksum, err = checksumOf(data)
	if err != nil {
		return nil, err
	}
	data, err = json.MarshalIndent(r, "", "  ")
	return append(data, '\n'), err
}

func (r *metadata) decode(data []byte) error {
	sum, err := checksumOf(data)
	err = errors.Join(err, json.Unmarshal(data, r))
	if err == nil && sum != r.Checksum {
		return errors.New("it fails its checksum (if it was edited, undo that, and give new addresses to ruche serve instead)")
	}
	return err
}
