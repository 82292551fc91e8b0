package config

import (
	"maps"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/mongoroute/mongoroute/internal/config/suggest"
)

// maxMergeDepth stops an anchor that merges itself.
const maxMergeDepth = 4

type entry struct {
	line  int
	value *yaml.Node
}

// entries matches a mapping's keys to fields, and returns them by their proper
// names. Keys that are written out override those merged in with <<.
func (d *decoder) entries(n *yaml.Node, fields []field, path string, depth int) map[string]entry {
	written, all := map[string]entry{}, map[string]entry{}
	for i := 0; i+1 < len(n.Content); i += 2 {
		name, value := n.Content[i], n.Content[i+1]
		if name.Value == "<<" {
			d.merge(all, value, fields, place{name.Line, path}, depth)
			continue
		}
		f, known := findField(fields, strings.TrimSpace(name.Value))
		first, repeated := written[f.name]
		switch {
		case !known:
			d.unknownKey(name, n.Style&yaml.FlowStyle != 0 && isNull(value), fields, path)
		case repeated:
			d.failAt(place{name.Line, join(path, f.name)}, "is already set on line %d: keep one, or start a new list item with a dash", first.line)
		default:
			written[f.name] = entry{name.Line, value}
		}
	}
	maps.Copy(all, written)
	return all
}

func (d *decoder) merge(into map[string]entry, value *yaml.Node, fields []field, at place, depth int) {
	sources := []*yaml.Node{value}
	if value.Kind == yaml.SequenceNode {
		sources = value.Content
	}
	for _, source := range sources {
		source = dealias(source)
		if source.Kind != yaml.MappingNode || depth == maxMergeDepth {
			d.failAt(at, "<< must name the anchor of another section, at most %d merges deep, as in <<: *name", maxMergeDepth)
			return
		}
		before := len(d.faults)
		for name, e := range d.entries(source, fields, at.path, depth+1) {
			if _, taken := into[name]; !taken {
				into[name] = e
			}
		}
		if len(d.faults) > before {
			return
		}
	}
}

var keyLike = regexp.MustCompile(`^[\pL_][\pL\pN_. -]*$`)

// unknownKey repeats the text only if it is surely a key. Between braces, a
// comma turns the tail of a URI or a password into a key with no value.
func (d *decoder) unknownKey(n *yaml.Node, bareInBraces bool, fields []field, path string) {
	name := strings.TrimSpace(n.Value)
	switch {
	case bareInBraces:
		d.failAt(place{n.Line, path}, "column %d has no \"key: value\": between { and }, put a space after each colon, and a value with a comma in quotes", n.Column)
	case !isShort(keyLike, name):
		d.failAt(place{n.Line, path}, "this line does not start with a key: write \"key: value\", with one of %s", strings.Join(namesOf(fields), ", "))
	default:
		d.failAt(place{n.Line, join(path, name)}, "unknown key: %s", d.keyAdvice(name, fields))
	}
}

func (d *decoder) keyAdvice(name string, fields []field) string {
	var paths []string
	for _, k := range keysOf(d.root, "") {
		if strings.EqualFold(k.name, name) || strings.EqualFold(k.path, name) {
			paths = append(paths, k.path)
		}
	}
	if len(paths) > 0 {
		return "it belongs at " + strings.Join(paths, " or ") + "; check the nesting and indentation"
	}
	if nearest := suggest.Nearest(name, namesOf(fields)); nearest != "" {
		return "did you mean " + nearest + "?"
	}
	return "the keys here are " + strings.Join(namesOf(fields), ", ")
}
