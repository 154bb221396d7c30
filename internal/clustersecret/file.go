package clustersecret

import (
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/ruchehq/ruche/internal/textfile"
)

const (
	maxFileBytes = 4096
	minLength    = 20
	// minUnpredictable is how many of a secret's characters must follow no pattern.
	minUnpredictable = 16
	howToMake        = "make one with: openssl rand -hex 32"
)

// placeholder matches the words of a sample secret, and of a command that was pasted and never run.
var placeholder = regexp.MustCompile(
	`change.?(me|this)|replace.?(me|this)|placeholder|password|secret|example|cluster|operator|token|ruche|qwerty(uiop)?|openssl rand`)

// ReadFile returns the text of a file that holds a secret, and refuses one that could be guessed. White space is no part
// of it, so a file gives the same secret however its lines end or are wrapped. No error shows the text.
func ReadFile(path string) (string, error) {
	words, err := readWords(path)
	return strings.Join(words, ""), err
}

// ReadToken is [ReadFile] for a token. Clients read the same file and take only one word, so it refuses any more.
func ReadToken(path string) (string, error) {
	words, err := readWords(path)
	if err != nil {
		return "", err
	}
	if len(words) > 1 {
		return "", fmt.Errorf("%s: it has a space or a line break inside, and must hold one token and nothing else; %s", path, howToMake)
	}
	return words[0], nil
}

func readWords(path string) ([]string, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	raw, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	if err != nil {
		return nil, err
	}
	words, err := parse(raw)
	if err != nil {
		return nil, fmt.Errorf("%s: %w; %s", path, err, howToMake)
	}
	return words, nil
}

func parse(raw []byte) (words []string, _ error) {
	if len(raw) > maxFileBytes {
		return nil, fmt.Errorf("it has more than %d bytes, so it is no secret", maxFileBytes)
	}
	decoded, err := textfile.Decode(string(raw))
	if err != nil {
		return nil, err
	}
	words = strings.Fields(decoded)
	if length := utf8.RuneCountInString(strings.Join(words, "")); length < minLength {
		return nil, fmt.Errorf("it is too short, at %d characters of the %d needed", length, minLength)
	}
	if unpredictable(decoded) < minUnpredictable {
		return nil, errors.New("it is too easy to guess, being mostly repeats, sequences or stock words")
	}
	return words, nil
}

// unpredictable counts the characters that are in no stock word, continue no run such as aaa or 123, and repeat no earlier three.
// It catches secrets that were typed carelessly, and cannot prove one random.
func unpredictable(text string) (count int) {
	text = placeholder.ReplaceAllString(strings.ToLower(text), "")
	runes, seen := []rune(strings.Join(strings.Fields(text), "")), map[string]bool{}
	for i := 2; i < len(runes); i++ {
		step, triple := runes[i]-runes[i-1], string(runes[i-2:i+1])
		isRun := step == runes[i-1]-runes[i-2] && step >= -1 && step <= 1
		if !isRun && !seen[triple] {
			count++
		}
		seen[triple] = true
	}
	return count + min(len(runes), 2)
}
