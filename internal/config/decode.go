package config

import (
	"fmt"
	"reflect"
	"strings"

	"go.yaml.in/yaml/v4"
)

// validator is a section with rules beyond its tags. validate runs once its
// keys and inner sections are decoded without fault, and may fill derived fields.
type validator interface{ validate(d *decoder) }

// decoder fills tagged structs from YAML nodes.
type decoder struct {
	report
	from origin
	root reflect.Type
	// defaulted has the keys that the file leaves out, as places has them.
	defaulted map[any]bool
}

func newDecoder(file string, from origin) *decoder {
	return &decoder{report: report{file: file, places: map[any]place{}}, from: from, defaulted: map[any]bool{}}
}

func (d *decoder) run(root *yaml.Node, into any) error {
	v := reflect.ValueOf(into).Elem()
	d.root = v.Type()
	d.value(root, v, field{}, place{line: max(1, root.Line)})
	return d.err()
}

func (d *decoder) value(n *yaml.Node, v reflect.Value, f field, at place) {
	n, v = dealias(n), allocated(v)
	d.places[v.Addr().Interface()] = at
	switch {
	case n.Style&yaml.TaggedStyle != 0 && !standardTags[n.ShortTag()]:
		d.failAt(at, "YAML takes a leading ! for a tag: put the value in quotes")
	case v.Kind() == reflect.Map:
		d.addressMap(n, v.Addr().Interface().(*AddressMap), at)
	case v.Kind() == reflect.Struct:
		d.section(n, v, at)
	case v.Kind() == reflect.Slice:
		d.list(n, v, f, at)
	default:
		d.single(n, v, f, at)
	}
}

var standardTags = map[string]bool{"!!str": true, "!!int": true, "!!bool": true, "!!float": true, "!!null": true, "!!map": true, "!!seq": true}

func (d *decoder) single(n *yaml.Node, v reflect.Value, f field, at place) {
	switch {
	case n.Kind != yaml.ScalarNode:
		d.failAt(at, "takes one value, not a list or a section: put it in quotes if it starts with [ or {, and check the indentation below it")
	case isNull(n):
		d.failAt(at, "has no value: write one after the colon (in quotes if it starts with # or &), or remove the key")
	default:
		if err := f.set(v, n.Value, d.from); err != nil {
			d.failAt(at, "%v", err)
		}
	}
}

// list takes a lone item for a list of one, since that can mean nothing else.
func (d *decoder) list(n *yaml.Node, v reflect.Value, f field, at place) {
	items := []*yaml.Node{n}
	if n.Kind == yaml.SequenceNode || isNull(n) {
		items = n.Content
	}
	if len(items) == 0 && f.required {
		d.failAt(at, "is empty: add an item, on a line that starts with a dash")
	}
	v.Set(reflect.MakeSlice(v.Type(), len(items), len(items)))
	for i, item := range items {
		d.value(item, v.Index(i), f, place{max(item.Line, at.line), fmt.Sprintf("%s[%d]", at.path, i)})
	}
}

func (d *decoder) section(n *yaml.Node, v reflect.Value, at place) {
	fields := fieldsOf(v.Type())
	if short, ok := v.Addr().Interface().(interface{ loneKey() string }); ok && n.Kind == yaml.ScalarNode && !isNull(n) {
		key := scalar(short.loneKey())
		key.Line, n = n.Line, mapping(key, n)
	}
	if n.Kind != yaml.MappingNode && !isNull(n) {
		d.failAt(at, "must hold keys (%s), each as \"key: value\" with a space after the colon", strings.Join(namesOf(fields), ", "))
		return
	}
	before := len(d.faults)
	entries := d.entries(n, fields, at.path, 0)
	// A required key that is misspelt has been reported, and is not missing too.
	keysUnderstood := len(d.faults) == before
	for _, f := range fields {
		here := place{at.line, join(at.path, f.name)}
		switch e, given := entries[f.name]; {
		case given:
			d.value(e.value, v.Field(f.index), f, place{e.line, here.path})
		case !f.required:
			d.absent(v.Field(f.index), f, here)
		case keysUnderstood:
			d.failAt(here, "is missing, and has no default: add it")
		}
	}
	if rules, ok := v.Addr().Interface().(validator); ok && len(d.faults) == before {
		rules.validate(d)
	}
}

// absent gives a key its default, in the same way as a written value.
func (d *decoder) absent(v reflect.Value, f field, at place) {
	d.places[v.Addr().Interface()], d.defaulted[v.Addr().Interface()] = at, true
	text, hasDefault := f.tag.Lookup("default")
	switch {
	case v.Kind() == reflect.Struct:
		d.section(mapping(), v, at)
	case hasDefault && v.Kind() == reflect.Slice:
		list := sequence()
		for item := range strings.SplitSeq(text, ",") {
			list.Content = append(list.Content, scalar(item))
		}
		d.value(list, v, f, at)
	case hasDefault:
		d.value(scalar(text), v, f, at)
	}
}

// defaultsInto fills a section that a rule adds, as if the file held these keys.
func (d *decoder) defaultsInto(section, beside any, keysAndValues ...*yaml.Node) {
	d.value(mapping(keysAndValues...), reflect.ValueOf(section).Elem(), field{}, d.places[beside])
}

func dealias(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.Tag == "!!null" }
