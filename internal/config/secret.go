package config

import (
	"errors"
	"fmt"
	"io"
	"net/url"
	"regexp"
	"strings"
)

// Secret is a string that prints, logs and marshals as xxxxx.
type Secret string

// Reveal returns the secret itself.
func (s Secret) Reveal() string { return string(s) }

func (Secret) String() string { return "xxxxx" }

// Format hides the secret under every verb, where String covers only some.
func (s Secret) Format(w fmt.State, _ rune) { _, _ = io.WriteString(w, s.String()) }

// MarshalText hides the secret from JSON and YAML.
func (s Secret) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// reference matches an escaped opening, a reference, or an opening that is never closed.
var reference = regexp.MustCompile(`\$\$\{|\$\{[^}]*\}|\$\{`)

// readSecret keeps spaces: those that YAML left were quoted on purpose.
func readSecret(text string, from origin) (string, error) {
	if text == "" {
		return "", errors.New("is empty: give it a value")
	}
	return expand(text, from, func(int) bool { return false })
}

// expandURI percent-encodes a value that stands for a user name, a password or
// an option's value. One that stands for hosts, or for the whole URI, stays as it is.
func expandURI(text string, from origin) (string, error) {
	// A file's path has separators of its own, which must not count.
	shape := reference.ReplaceAllStringFunc(text, func(ref string) string { return strings.Repeat("x", len(ref)) })
	expanded, err := expand(text, from, func(at int) bool {
		before, after := shape[:at], shape[at:]
		after, _, _ = strings.Cut(after, "?")
		inAccount := strings.Contains(before, "://") && !strings.Contains(before, "?") && strings.Contains(after, "@")
		option := strings.LastIndexAny(before, "?&;")
		return inAccount || option >= 0 && strings.Contains(before[option:], "=")
	})
	return strings.TrimSpace(expanded), err
}

// expand replaces each reference once: what it brings in is never expanded again.
func expand(text string, from origin, escapeAt func(offset int) bool) (string, error) {
	var out strings.Builder
	done := 0
	for _, span := range reference.FindAllStringIndex(text, -1) {
		value, err := resolve(text[span[0]:span[1]], from)
		if err != nil {
			return "", err
		}
		if escapeAt(span[0]) {
			value = strings.ReplaceAll(url.QueryEscape(value), "+", "%20")
		}
		out.WriteString(text[done:span[0]] + value)
		done = span[1]
	}
	return out.String() + text[done:], nil
}

var variable = regexp.MustCompile(`^\$\{\s*([A-Za-z_]\w*)\s*\}$`)

func resolve(ref string, from origin) (string, error) {
	if ref == "$${" {
		return "${", nil
	}
	if path, ok := strings.CutPrefix(ref, "${file:"); ok {
		return fromFile(from.locate(strings.TrimSpace(strings.TrimSuffix(path, "}"))))
	}
	m := variable.FindStringSubmatch(ref)
	if m == nil {
		return "", errors.New("has a ${ that begins no reference: write ${NAME} or ${file:PATH}, or $${ for the characters themselves")
	}
	value := from.getenv(m[1])
	if value == "" {
		return "", fmt.Errorf("the environment variable %s is unset or empty: set it for the proxy's process", m[1])
	}
	return value, nil
}

// finalBlankLines leaves the spaces on the value's own line, since a password may end in one.
var finalBlankLines = regexp.MustCompile(`[\r\n]\s*$`)

func fromFile(path string) (string, error) {
	data, err := readFile(path)
	if err != nil {
		return "", fmt.Errorf("cannot read the file in ${file:...}: %w", err)
	}
	f, err := decodeText(path, data)
	if err != nil {
		return "", err
	}
	// One within a password is part of it, and one at an end has come from pasting.
	err = f.refuseInvisible(func(i int) bool { return strings.TrimFunc(f.lines[i], invisible) != f.lines[i] })
	if err != nil {
		return "", err
	}
	value := finalBlankLines.ReplaceAllString(f.text, "")
	if value == "" {
		return "", fmt.Errorf("the file %s is empty: put the value in it", path)
	}
	return value, nil
}
