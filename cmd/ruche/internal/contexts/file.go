package contexts

import (
	"encoding/json"
	"fmt"
	"os"

	"github.com/ruchehq/ruche/internal/disk"
)

// ReadJSON reads what [WriteJSON] wrote.
func ReadJSON(path string, value any) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(data, value); err != nil {
		return fmt.Errorf("%s is damaged: %w", path, err)
	}
	return nil
}

// WriteJSON replaces a file that holds secrets: only its owner may read it, and
// a crash leaves the old content or the new.
func WriteJSON(path string, value any) error {
	data, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	return disk.WriteFile(path, append(data, '\n'))
}
