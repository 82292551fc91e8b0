package config

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"go.yaml.in/yaml/v4"
	encoding "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// textFile is a config or a secret. Its errors give a place and never a character, which may be a password's.
type textFile struct {
	name, text string
	lines      []string
}

var (
	lineEnd   = regexp.MustCompile(`\r\n?|\n`)
	codeFence = regexp.MustCompile("^\\s*```+\\s*\\w*\\s*$")
)

// decodeText takes data for UTF-8, or for UTF-16 if a byte-order mark says so.
func decodeText(name string, data []byte) (textFile, error) {
	text, _, err := transform.String(encoding.BOMOverride(transform.Nop), string(data))
	if err != nil {
		return textFile{}, fmt.Errorf("%s: %w", name, err)
	}
	f := textFile{name, text, lineEnd.Split(text, -1)}
	for i, line := range f.lines {
		switch {
		case strings.ContainsRune(line, 0):
			return f, f.errorAt(i, "this line has a zero byte, as in UTF-32 or in UTF-16 with no byte-order mark: save the file as UTF-8")
		case strings.ContainsRune(line, utf8.RuneError): // an invalid byte, or what a decoder has put in its place
			return f, f.errorAt(i, "this line is not UTF-8: save the file as UTF-8, and check the line's accented letters")
		case strings.ContainsFunc(line, control):
			return f, f.errorAt(i, fmt.Sprintf("column %d has a control character: delete it", column(line, control)))
		case codeFence.MatchString(line):
			return f, f.errorAt(i, "this line is a Markdown code fence: delete the lines that start with ```")
		}
	}
	return f, nil
}

// control includes Unicode's own line breaks, which YAML heeds and most editors do not show.
func control(r rune) bool { return r != '\t' && unicode.In(r, unicode.Cc, unicode.Zl, unicode.Zp) }

// invisible is true of what looks like a space, or like nothing, and is not a space.
func invisible(r rune) bool {
	return r != ' ' && unicode.In(r, unicode.Cf, unicode.Zs, unicode.Other_Default_Ignorable_Code_Point)
}

// column counts characters from 1, up to the first that matches. The line must have one.
func column(line string, match func(rune) bool) int {
	return slices.IndexFunc([]rune(line), match) + 1
}

func (f textFile) errorAt(index int, message string) error {
	return fmt.Errorf("%s:%d: %s", f.name, index+1, message)
}

// refuseInvisible reports the first line with an invisible character, among those that matter.
func (f textFile) refuseInvisible(matters func(index int) bool) error {
	for i, line := range f.lines {
		if strings.ContainsFunc(line, invisible) && matters(i) {
			return f.errorAt(i, fmt.Sprintf("column %d has an invisible character, such as a no-break or zero-width space: "+
				"delete it, or type a plain space in its place", column(line, invisible)))
		}
	}
	return nil
}

// parseYAML returns the file's one document; an empty mapping if it has none.
func parseYAML(name string, data []byte) (*yaml.Node, error) {
	f, err := decodeText(name, data)
	if err != nil {
		return nil, err
	}
	root, found := mapping(), false
	for stream := yaml.NewDecoder(strings.NewReader(f.text)); ; {
		var document yaml.Node
		err := stream.Decode(&document)
		switch {
		case errors.Is(err, io.EOF):
			return root, f.refuseInvisibleIn(root)
		case err != nil:
			return nil, cmp.Or(f.refuseInvisible(f.beforeComment), syntaxError(name, f.lines, err))
		case len(document.Content) == 0 || isNull(document.Content[0]):
		case found:
			return nil, fmt.Errorf("%s:%d: a second YAML document begins here: remove the --- line, so that the file is one", name, document.Line)
		default:
			root, found = document.Content[0], true
		}
	}
}

// beforeComment is a guess, for a file that does not parse: a # may also be part of a value.
func (f textFile) beforeComment(index int) bool {
	code, _, _ := strings.Cut(f.lines[index], "#")
	return strings.ContainsFunc(code, invisible)
}

// refuseInvisibleIn looks at keys and values, so comments may hold anything. A character
// that is written as an escape is in the value and not in its lines, and so is accepted.
func (f textFile) refuseInvisibleIn(n *yaml.Node) error {
	if strings.ContainsFunc(n.Value, invisible) {
		return f.refuseInvisible(func(index int) bool {
			return index+1 >= n.Line && strings.ContainsFunc(f.lines[index], func(r rune) bool { return invisible(r) && strings.ContainsRune(n.Value, r) })
		})
	}
	for _, child := range n.Content {
		err := f.refuseInvisibleIn(child)
		if err != nil {
			return err
		}
	}
	return nil
}
