// Package configfile reads a flat YAML or TOML file into keys and their values as text.
// It knows nothing of flags, or of which keys exist.
package configfile

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/viper"

	"github.com/ruchehq/ruche/cmd/ruche/internal/format/document"
	"github.com/ruchehq/ruche/internal/refuse"
)

// Setting is one key of a file.
type Setting struct {
	Key  string
	Line int
	// Values holds at least one value, and none is blank. Only a list has more than one.
	Values []string
	IsList bool
}

// Errorf reports a problem with the setting. The message begins with its line and key.
func (s Setting) Errorf(format string, args ...any) error {
	return fmt.Errorf("line %d: %s %s", s.Line, refuse.Quote(s.Key), fmt.Sprintf(format, args...))
}

// Read returns a file's settings, in order. The caller adds the path to an error.
func Read(path string) ([]Setting, error) {
	format := strings.ToLower(strings.TrimPrefix(filepath.Ext(path), "."))
	switch info, err := os.Stat(path); {
	case err == nil && info.IsDir():
		return nil, errors.New("it is a folder; name a .yaml, .yml or .toml file")
	case decoders[format] == nil:
		return nil, errors.New("its name must end in .yaml, .yml or .toml, which tells its format")
	case err == nil && info.Size() > document.MaxBytes:
		return nil, fmt.Errorf("it is over the limit of %d bytes", document.MaxBytes)
	}
	v := viper.NewWithOptions(viper.WithDecoderRegistry(decoders))
	v.SetConfigFile(path)
	v.SetConfigType(format)
	if err := v.ReadInConfig(); err != nil {
		// The outer error adds only the path, or "While parsing config".
		return nil, cmp.Or(errors.Unwrap(err), err)
	}
	var settings []Setting
	for _, key := range v.AllKeys() {
		settings = append(settings, v.Get(key).(Setting))
	}
	// A template that came out empty may have been meant to say who acts.
	if len(settings) == 0 {
		return nil, errors.New("it has no settings; add one, or name no config file")
	}
	slices.SortFunc(settings, func(a, b Setting) int { return cmp.Or(a.Line-b.Line, strings.Compare(a.Key, b.Key)) })
	return settings, nil
}
