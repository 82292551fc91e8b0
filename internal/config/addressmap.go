package config

import (
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
)

// AddressMap has, for a member's host:port, the host:port at which it is reached.
type AddressMap map[string]string

// Add takes a name and an address, whose ports are 27017 unless they are given.
func (m *AddressMap) Add(name, address string) (err error) {
	pair := [...]string{name, address}
	for i, text := range pair {
		text = strings.TrimSpace(text)
		if !strings.Contains(text, ":") && !digits.MatchString(text) || strings.HasSuffix(text, "]") {
			text += ":27017"
		}
		pair[i], err = hostPort(text)
		if err != nil || IsWildcard(pair[i]) || strings.HasSuffix(pair[i], ":0") {
			return fmt.Errorf("%s is not a host and a port: map a member's name to where it is reached, as in db0.internal:27017 to 127.0.0.1:30000", safeQuote(text))
		}
	}
	for other, taken := range *m {
		if other == pair[0] || taken == pair[1] {
			return fmt.Errorf("%s is mapped to %s already: give each member one address of its own", other, taken)
		}
	}
	if *m == nil {
		*m = AddressMap{}
	}
	(*m)[pair[0]] = pair[1]
	return nil
}

func (d *decoder) addressMap(n *yaml.Node, m *AddressMap, at place) {
	if n.Kind != yaml.MappingNode && !isNull(n) {
		d.failAt(at, `must hold pairs, each as "db0.internal:27017": "127.0.0.1:30000"`)
		return
	}
	for pair := range slices.Chunk(n.Content, 2) {
		if err := m.Add(dealias(pair[0]).Value, dealias(pair[1]).Value); err != nil {
			d.failAt(place{pair[0].Line, at.path}, "%v", err)
		}
	}
}
