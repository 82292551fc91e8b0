package auth

import (
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/mongoroute/mongoroute/internal/protocol/bsonwalk"
)

// Restrictions are the authenticationRestrictions of a user and of its roles.
// No part of them can be left to the server: it sees the proxy's address, so it
// may accept an entry that does not hold for the client.
type Restrictions struct {
	lists [][]restriction // the user's and each role's, but for empty ones
}

// restriction is one entry of a list.
type restriction struct{ clientSource, serverAddress addressRanges }

// addressRanges is one field of an entry.
type addressRanges struct {
	absent   bool // so every address is allowed, where an empty array allows none
	prefixes []netip.Prefix
}

// Allow reports whether the server would let the client log in directly: every
// list must have one entry that holds for both addresses.
func (r *Restrictions) Allow(client, server netip.Addr) bool {
	for _, list := range r.lists {
		if !slices.ContainsFunc(list, func(e restriction) bool { return e.clientSource.contain(client) && e.serverAddress.contain(server) }) {
			return false
		}
	}
	return true
}

// allowAny is Allow for at least one of the servers, or for any server whatever.
func (r *Restrictions) allowAny(client netip.Addr, servers []netip.Addr) bool {
	return r.Allow(client, netip.Addr{}) || slices.ContainsFunc(servers, func(server netip.Addr) bool { return r.Allow(client, server) })
}

// contain finds a Unix socket, which has the zero address, in no range, as a server does.
func (a addressRanges) contain(address netip.Addr) bool {
	address = address.Unmap().WithZone("")
	return a.absent || slices.ContainsFunc(a.prefixes, func(p netip.Prefix) bool { return p.Contains(address) })
}

// read takes what usersInfo says of a user, or rolesInfo of a role.
func (r *Restrictions) read(doc []byte) {
	for _, key := range []string{"authenticationRestrictions", "inheritedAuthenticationRestrictions"} {
		value := bsonwalk.Lookup(doc, key).Array()
		if bsonwalk.Lookup(value, "0").Array() == nil { // only a user's own is a single list
			r.add(value)
			continue
		}
		for lists := bsonwalk.Fields(value); lists.Next(); {
			r.add(lists.Array())
		}
	}
}

// add takes one user's or role's list. An entry or a range that cannot be read matches no address.
func (r *Restrictions) add(array []byte) {
	var list []restriction
	for w := bsonwalk.Fields(array); w.Next(); {
		list = append(list, restriction{parseRanges(w.Document(), "clientSource"), parseRanges(w.Document(), "serverAddress")})
	}
	if len(list) > 0 {
		r.lists = append(r.lists, list)
	}
}

func parseRanges(entry []byte, key string) addressRanges {
	field := bsonwalk.Lookup(entry, key)
	ranges := addressRanges{absent: entry != nil && !field.Present()}
	for _, text := range field.Strings() {
		ranges.prefixes = append(ranges.prefixes, parseRange(text))
	}
	return ranges
}

// parseRange takes a length in any decimal form, as a server does. The zero Prefix contains nothing.
func parseRange(text string) netip.Prefix {
	host, length, hasLength := strings.Cut(text, "/")
	address, err := netip.ParseAddr(host)
	bits := address.BitLen()
	if err == nil && hasLength {
		bits, err = strconv.Atoi(length)
	}
	if err != nil {
		return netip.Prefix{}
	}
	return netip.PrefixFrom(address, bits)
}
