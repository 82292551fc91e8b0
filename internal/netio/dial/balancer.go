package dial

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/mongoroute/mongoroute/internal/config/uri"
	"github.com/mongoroute/mongoroute/sdam"
)

// This file finds the seeds that are balancers over several members, and so stand for none of them.

// confirmations is how many more connections must give a seed's new name. A balancer
// that picks one of three members at random passes them all once in 6,561 times.
const confirmations = 8

// identify returns the name of the one member that a seed leads to, or nothing.
func (b *AddressBook) identify(ctx context.Context, options *uri.Options, seed string) string {
	names := namesAt(ctx, options, seed, 1)
	if len(names) == 0 {
		return ""
	}
	if target, _ := b.locate(names[0]); names[0] != seed && target != seed {
		names = append(names, namesAt(ctx, options, seed, confirmations)...)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(slices.Compact(names)) > 1 {
		b.balancers[seed] = true
		b.forget(seed)
	}
	if b.balancers[seed] {
		return ""
	}
	return names[0]
}

// namesAt returns the names that members of the set give on several new connections to a seed.
func namesAt(ctx context.Context, options *uri.Options, seed string, connections int) (names []string) {
	for _, s := range HelloAll(ctx, options, slices.Repeat([]string{seed}, connections)) {
		if s.Me != "" && (options.ReplicaSet == "" || s.SetName == options.ReplicaSet) {
			names = append(names, s.Me)
		}
	}
	return names
}

// Verify fails a connection that a learned seed has led to another member than the one at
// address, as its reply to hello shows. The book is then Outdated.
func (b *AddressBook) Verify(conn *Conn, address string, hello []byte) error {
	if conn.target == address || b.given[address] != "" {
		return nil
	}
	me := sdam.ParseHello(address, hello).Me
	if me == "" || me == address {
		return nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.forget(conn.target)
	b.outdated = true
	return fmt.Errorf("the seed %s has led to %s, not to %s", conn.target, me, address)
}

// Outdated reports whether something learned has proved wrong since the seeds were last asked.
func (b *AddressBook) Outdated() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.outdated
}

// Warning names the seeds that have proved to be balancers, or is empty.
func (b *AddressBook) Warning() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.balancers) == 0 {
		return ""
	}
	return "a seed that leads to several members, as a balancer does, is not taken for any of them (" +
		strings.Join(slices.Sorted(maps.Keys(b.balancers)), ", ") +
		"): unless their own names can be reached from here, give each member a seed or an addressMap entry of its own"
}
