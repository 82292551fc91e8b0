package cluster

import (
	"errors"
	"net/netip"
	"slices"
	"time"
)

// This file bounds the logins that are being relayed, each of which has a connection to a server. All of it runs under Directory.mu.

const (
	maxRelays, maxRelaysPerAddress = 256, 64
	// maxOpening is for one user and address. The others wait for those to have their challenge, but not for their
	// clients. By then the user may be known, so a storm of logins opens few connections.
	maxOpening = 2
	// relayPatience is how long a client may keep its place without sending its proof, while another needs that.
	relayPatience = 2 * time.Second
)

// ErrKnown ends a relay that is not needed any more, since a look-up now has the user's account.
var ErrKnown = errors.New("another client has logged in as the user")

var errEvicted = errors.New("the client was slow to send its proof, and too many others are logging in")

type relays struct{ open, waiting []*Relay }

// dispatch starts the waiting relays that have a place. It lets addresses that have none open go first.
func (all *relays) dispatch(d *Directory) {
	if len(all.waiting) == 0 {
		return
	}
	now, most := d.now(), max(min(maxRelays, d.cluster.Instance.FileLimit()/16), 1)
	byAddress, opening := map[netip.Addr]int{}, map[relaySource]int{}
	for _, r := range all.open {
		byAddress[r.address]++
		if r.idleSince == 0 && !r.proving {
			opening[r.relaySource]++
		}
	}
	slow := slices.DeleteFunc(slices.Clone(all.open), func(r *Relay) bool { return r.idleSince == 0 || now-r.idleSince < relayPatience })
	for _, mostOpen := range []int{0, maxRelays} {
		all.waiting = slices.DeleteFunc(all.waiting, func(r *Relay) bool {
			full := byAddress[r.address] >= maxRelaysPerAddress
			switch {
			case d.entries[loginKey{name: r.name}].knows(now):
				r.challenged("", ErrKnown)
				return true
			case byAddress[r.address] > mostOpen || opening[r.relaySource] >= maxOpening:
				return false
			case full || len(all.open) >= most:
				if i := slices.IndexFunc(slow, func(other *Relay) bool { return !full || other.address == r.address }); i >= 0 {
					slow[i].cancel(errEvicted) // its end calls dispatch again
					slow = slices.Delete(slow, i, i+1)
				}
				return false
			}
			byAddress[r.address]++
			opening[r.relaySource]++
			all.open = append(all.open, r)
			go r.run()
			return true
		})
	}
}

// remove reports whether r was still waiting.
func (all *relays) remove(r *Relay) bool {
	i := slices.Index(all.waiting, r)
	if i >= 0 {
		all.waiting = slices.Delete(all.waiting, i, i+1)
	}
	return i >= 0
}
