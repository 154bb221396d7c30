package contexts

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/ruchehq/ruche/internal/textfile"
)

const (
	exportFormat  = "ruche-export"
	exportVersion = 1
	// maxExportBytes leaves room for a whole bundle of public CAs.
	maxExportBytes = 4 << 20
)

// Export carries one cluster, and at most one token, to another machine.
type Export struct {
	exportHeader
	ClusterID string   `json:"clusterId"`
	Endpoints []string `json:"endpoints"`
	// CA is in PEM.
	CA            string         `json:"ca,omitempty"`
	OperatorToken string         `json:"operatorToken,omitempty"`
	Agent         *ExportedAgent `json:"agent,omitempty"`
}

// exportHeader is what every version of the format has.
type exportHeader struct {
	Format  string `json:"format"`
	Version int    `json:"version"`
}

// ExportedAgent is an agent and its token.
type ExportedAgent struct {
	// Key is an [AgentKey].
	Key   string `json:"key"`
	Token string `json:"token"`
}

// ParseExport reads and checks an export. Its errors repeat no value, since any might be a token.
func ParseExport(data []byte) (*Export, error) {
	if len(bytes.TrimSpace(data)) == 0 {
		return nil, errors.New("it is empty")
	}
	switch header, err := parseHeader(data); {
	case err != nil:
		return nil, err
	case header.Version > exportVersion:
		return nil, fmt.Errorf("its format has version %d, and this ruche reads version %d; upgrade ruche", header.Version, exportVersion)
	case header.Version != exportVersion:
		return nil, fmt.Errorf(`"version" must be %d`, exportVersion)
	}
	e := &Export{}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(e); err != nil {
		return nil, explainJSON(data, err)
	}
	return e, e.Prepare()
}

var errNoExport = errors.New("it is not a file that ruche context export wrote")

func parseHeader(data []byte) (header exportHeader, err error) {
	if err := json.Unmarshal(data, &header); err != nil {
		return header, explainJSON(data, err)
	}
	if header.Format != exportFormat {
		return header, errNoExport
	}
	return header, nil
}

func explainJSON(data []byte, err error) error {
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		line := bytes.Count(data[:max(syntax.Offset-1, 0)], []byte("\n")) + 1
		return fmt.Errorf("line %d is malformed JSON, or the file is cut short; copy the export again", line)
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		if wrong.Field == "" {
			return errNoExport
		}
		return fmt.Errorf("%q has the wrong type of value", strings.TrimPrefix(wrong.Field, "exportHeader."))
	}
	return errors.New(strings.TrimPrefix(err.Error(), "json: "))
}

// CheckExportPath returns nil if a path is free or holds an earlier export, so that a typo overwrites nothing else.
func CheckExportPath(path string) error {
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		_, err = os.Stat(filepath.Dir(path))
		return err
	case err != nil:
		return err
	case !info.Mode().IsRegular():
		return fmt.Errorf("%s is a folder, a link or a device; name a plain file, or - for standard output", path)
	case info.Size() <= maxExportBytes:
		data, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		// A file that is not text decodes to nothing, which is no export.
		text, _ := textfile.Decode(string(data))
		if _, err := parseHeader([]byte(text)); err == nil {
			return nil
		}
	}
	return fmt.Errorf("%s exists and is not an earlier export; remove it, or choose another name", path)
}
