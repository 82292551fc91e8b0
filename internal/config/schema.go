package config

import (
	"reflect"
	"slices"
	"strings"
)

// field is one key, as a struct field's tags describe it.
type field struct {
	name     string
	index    int
	typ      reflect.Type
	required bool
	tag      reflect.StructTag
}

func fieldsOf(t reflect.Type) []field {
	var fields []field
	for i := range t.NumField() {
		f := t.Field(i)
		if key, ok := f.Tag.Lookup("key"); ok {
			name, required := strings.CutSuffix(key, ",required")
			fields = append(fields, field{name: name, index: i, typ: f.Type, required: required, tag: f.Tag})
		}
	}
	return fields
}

func findField(fields []field, name string) (field, bool) {
	i := slices.IndexFunc(fields, func(f field) bool { return strings.EqualFold(f.name, name) })
	if i < 0 {
		return field{}, false
	}
	return fields[i], true
}

func namesOf(fields []field) []string {
	names := make([]string, len(fields))
	for i, f := range fields {
		names[i] = f.name
	}
	return names
}

// key is a field with its path from the top, such as clusters[].pool.reserve.
type key struct {
	field
	path string
}

// Keys describes each key in a line: its path, its choices, and its default or "required".
func Keys() (lines []string) {
	for _, k := range keysOf(reflect.TypeFor[Config](), "") {
		line := k.path + " " + k.tag.Get("enum")
		if value, ok := k.tag.Lookup("default"); ok {
			line += " = " + value
		} else if k.required {
			line += " required"
		}
		lines = append(lines, strings.Join(strings.Fields(line), " "))
	}
	return lines
}

// keysOf lists every key under t, sections included, parents first.
func keysOf(t reflect.Type, prefix string) []key {
	var keys []key
	for _, f := range fieldsOf(t) {
		path := join(prefix, f.name)
		keys = append(keys, key{f, path})
		inner := f.typ
		for ; inner.Kind() == reflect.Pointer || inner.Kind() == reflect.Slice; inner = inner.Elem() {
			if inner.Kind() == reflect.Slice {
				path += "[]"
			}
		}
		if inner.Kind() == reflect.Struct {
			keys = append(keys, keysOf(inner, path)...)
		}
	}
	return keys
}

func join(path, name string) string {
	if path == "" {
		return name
	}
	return path + "." + name
}

// allocated returns v, or for a pointer what it points to, made if need be.
func allocated(v reflect.Value) reflect.Value {
	if v.Kind() != reflect.Pointer {
		return v
	}
	if v.IsNil() {
		v.Set(reflect.New(v.Type().Elem()))
	}
	return v.Elem()
}
