package child

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// headerBytes is as much of a script's first line as Linux reads.
const headerBytes = 256

// Find returns the path of a program, or why it would not start, as far as that shows without starting it.
func Find(name string) (string, error) {
	path, err := lookUp(name)
	if err == nil {
		err = checkScript(path)
	}
	if err != nil {
		return "", fmt.Errorf("cannot run %q: %w", name, err)
	}
	return path, nil
}

// lookUp is exec.LookPath without the name in its error.
func lookUp(name string) (string, error) {
	path, err := exec.LookPath(name)
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return path, err
}

// checkScript checks that a script's interpreter exists. It accepts an unreadable file, since that may still be executable.
func checkScript(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer file.Close()
	header, err := io.ReadAll(io.LimitReader(file, headerBytes))
	if err != nil {
		return err
	}
	line, _, _ := strings.Cut(string(header), "\n")
	line, isScript := strings.CutPrefix(line, "#!")
	// To the kernel, a carriage return is part of the word.
	words := strings.FieldsFunc(line, func(r rune) bool { return r == ' ' || r == '\t' })
	switch {
	case !isScript && bytes.IndexByte(header, 0) >= 0:
		return nil
	case !isScript || len(words) == 0:
		return errors.New("it is text with no first line such as #!/bin/sh")
	case filepath.Base(words[0]) == "env" && len(words) == 2 && words[1][0] != '-':
		words = words[1:]
	}
	if _, err := lookUp(words[0]); err != nil {
		return fmt.Errorf("its interpreter %q: %w", words[0], err)
	}
	return nil
}
