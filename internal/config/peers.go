package config

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
)

// SetPeers checks a list of admin ports. An item may hold several, with commas or spaces between them.
func (c *Config) SetPeers(list []string) error {
	c.Peers = nil
	for text := range strings.FieldsSeq(strings.ReplaceAll(strings.Join(list, " "), ",", " ")) {
		address, err := hostPort(strings.TrimSuffix(strings.TrimPrefix(text, "http://"), "/"))
		if err != nil || IsWildcard(address) || strings.HasSuffix(address, ":0") {
			return fmt.Errorf("%s is not an instance's admin port: write a host and a port, as in proxy1:9217", safeQuote(text))
		}
		if !slices.Contains(c.Peers, address) {
			c.Peers = append(c.Peers, address)
		}
	}
	if len(list) > 0 && len(c.Peers) == 0 {
		return errors.New("names no instance: write each one's admin port, as in proxy1:9217")
	}
	return nil
}

// SharesPorts reports whether another process may listen on this one's addresses.
func (c *Config) SharesPorts() bool {
	return slices.ContainsFunc(c.Listeners, func(l Listener) bool { return l.ReusePort })
}

// ownKeys may well differ between instances. The URI is compared by where it leads.
var ownKeys = []string{"peers", "loops", "log", "admin", "uri", "addressMap", "learnAddresses", "address", "advertise", "reusePort", "certificate", "certificates", "key", "clientCA"}

// Digests has one for each of the other keys, by its path. No secret goes into them.
func (c *Config) Digests() map[string]string {
	digests := map[string]string{}
	digestKeys(reflect.ValueOf(c).Elem(), "", digests)
	return digests
}

func digestKeys(section reflect.Value, prefix string, into map[string]string) {
	for _, f := range fieldsOf(section.Type()) {
		switch v, path := reflect.Indirect(section.Field(f.index)), join(prefix, f.name); {
		case slices.Contains(ownKeys, f.name):
		case v.Kind() == reflect.Struct:
			digestKeys(v, path, into)
		case prefix == "" && v.Kind() == reflect.Slice: // the clusters or the listeners
			for i := range v.Len() {
				digestKeys(v.Index(i), fmt.Sprintf("%s[%d]", path, i), into)
			}
		default:
			text, _ := json.Marshal(section.Field(f.index).Interface()) // every key's type can be encoded
			sum := sha256.Sum256(text)
			into[path] = hex.EncodeToString(sum[:8])
		}
	}
}
