package config

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
)

// maxFileSize is far above any config or secret, and stops a wrong path from filling memory.
const maxFileSize = 16 << 20

// Load reads and checks a config file. The error has one line for each fault.
func Load(path string) (*Config, error) {
	if strings.Contains(path, "://") {
		return nil, errors.New("the config file's path is a URI: give a URI to --upstream, and a YAML file to --config")
	}
	data, err := readFile(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read the config file: %w", err)
	}
	return Parse(path, data)
}

// Parse is Load for contents already read. Errors cite name, and relative paths
// start from its folder.
func Parse(name string, data []byte) (*Config, error) {
	dir, err := filepath.Abs(filepath.Dir(name))
	if err != nil {
		return nil, err
	}
	cfg := new(Config)
	if err := decodeFile(name, data, originAt(dir), cfg); err != nil {
		return nil, err
	}
	return cfg, nil
}

func decodeFile(name string, data []byte, from origin, into any) error {
	root, err := parseYAML(name, data)
	if err != nil {
		return err
	}
	return newDecoder(name, from).run(root, into)
}

// Flags describe one cluster, named "default", on one listener. An empty Listen means DefaultAddress.
type Flags struct{ Upstream, Listen, Present, Advertise, TLSCertificate, TLSKey string }

// FromFlags builds their config.
func FromFlags(f Flags) (*Config, error) {
	listener := given("address", cmp.Or(f.Listen, DefaultAddress), "present", f.Present, "advertise", f.Advertise)
	if files := given("certificate", f.TLSCertificate, "key", f.TLSKey); len(files.Content) > 0 {
		listener.Content = append(listener.Content, scalar("tls"), files)
	}
	root := mapping(
		scalar("clusters"), sequence(mapping(scalar("name"), scalar("default"), scalar("uri"), scalar(f.Upstream))),
		scalar("listeners"), sequence(listener),
	)
	d := newDecoder("", originAt(""))
	d.flags = map[string]string{"clusters[0].uri": "--upstream", "listeners[0].address": "--listen", "listeners[0].present": "--present",
		"listeners[0].advertise": "--advertise", "listeners[0].tls.certificate": "--tls-certificate", "listeners[0].tls.key": "--tls-key"}
	cfg := new(Config)
	if err := d.run(root, cfg); err != nil {
		return nil, err
	}
	return cfg, nil
}

// Set gives a key outside any list, such as "log.level", the value of a flag,
// under the rules of its tags. The error names neither key nor flag.
func (c *Config) Set(key, value string) error {
	v := reflect.ValueOf(c).Elem()
	var f field
	for name := range strings.SplitSeq(key, ".") {
		var ok bool
		f, ok = findField(fieldsOf(v.Type()), name)
		if !ok {
			return fmt.Errorf("there is no key %s", key)
		}
		v = allocated(v.Field(f.index))
	}
	return f.set(v, value, originAt(""))
}

func readFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxFileSize+1))
	if len(data) > maxFileSize {
		return nil, fmt.Errorf("%s is larger than %v: check the path", path, Size(maxFileSize))
	}
	return data, err
}

// given returns a section of the keys whose values are not empty.
func given(keysAndValues ...string) *yaml.Node {
	section := mapping()
	for pair := range slices.Chunk(keysAndValues, 2) {
		if pair[1] != "" {
			section.Content = append(section.Content, scalar(pair[0]), scalar(pair[1]))
		}
	}
	return section
}

func scalar(text string) *yaml.Node { return &yaml.Node{Kind: yaml.ScalarNode, Value: text} }

func sequence(items ...*yaml.Node) *yaml.Node {
	return &yaml.Node{Kind: yaml.SequenceNode, Content: items}
}

func mapping(keysAndValues ...*yaml.Node) *yaml.Node {
	return &yaml.Node{Kind: yaml.MappingNode, Content: keysAndValues}
}
