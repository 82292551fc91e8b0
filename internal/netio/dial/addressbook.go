package dial

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/mongoroute/mongoroute/internal/config/uri"
	"github.com/mongoroute/mongoroute/sdam"
)

// askTime bounds the wait for seeds to say who they are.
const askTime = 2 * time.Second

// AddressBook knows where members are reached whose own names lead nowhere. Any goroutine may use it.
type AddressBook struct {
	// Options are the URI's, and dial by this book.
	Options *uri.Options

	given map[string]string
	learn bool

	mu        sync.Mutex
	learned   map[string]string // a seed by its member's name
	reported  map[string]string // what was learned when Learn last returned
	balancers map[string]bool   // the seeds that have led to several members, which are never learned again
	outdated  bool
}

// NewAddressBook resolves the URI. With learn set, it asks the seeds before it returns.
func NewAddressBook(ctx context.Context, options *uri.Options, given map[string]string, learn bool) (*AddressBook, error) {
	resolved, err := options.Resolve(ctx, nil)
	if err != nil {
		return nil, err
	}
	b := &AddressBook{Options: new(*resolved), given: given, learn: learn, learned: map[string]string{}, balancers: map[string]bool{}}
	b.Options.Locate = b.locate
	b.Learn(ctx)
	return b, nil
}

// locate also takes a tunnel's own address, which a seed may be.
func (b *AddressBook) locate(address string) (target, name string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if target := cmp.Or(b.given[address], b.learned[address]); target != "" {
		return target, address
	}
	for _, book := range [...]map[string]string{b.given, b.learned} {
		for name, target := range book {
			if target == address {
				return address, name
			}
		}
	}
	return address, address
}

// aliases returns the seeds that answer under another name, by that name.
func (b *AddressBook) aliases(ctx context.Context) map[string]string {
	ctx, cancel := context.WithTimeout(ctx, askTime)
	defer cancel()
	// The name is yet to be learned, so it is verified only later. A public authority would vouch for anyone until then.
	options := *b.Options
	options.TLS.AllowInvalidHostnames = options.TLS.AllowInvalidHostnames || options.TLS.CAFile != ""
	names := make([]string, len(options.Hosts))
	var asking sync.WaitGroup
	for i, seed := range options.Hosts {
		asking.Go(func() { names[i] = b.identify(ctx, &options, seed) })
	}
	asking.Wait()
	aliases := map[string]string{}
	for i, seed := range options.Hosts {
		if names[i] != "" && names[i] != seed {
			aliases[names[i]] = seed
		}
	}
	return aliases
}

// forget drops what was learned of a seed. The caller holds mu.
func (b *AddressBook) forget(seed string) {
	maps.DeleteFunc(b.learned, func(_, other string) bool { return other == seed })
}

// Learn asks the seeds again, since a tunnel may have come up or lead elsewhere now.
// It returns the members that are reached in another way than after the last call.
func (b *AddressBook) Learn(ctx context.Context) (moved []string) {
	if !b.learn {
		return nil
	}
	b.mu.Lock()
	b.outdated = false
	b.mu.Unlock()
	aliases := b.aliases(ctx)
	b.mu.Lock()
	defer b.mu.Unlock()
	for name, seed := range aliases {
		if b.learned[name] != seed {
			b.forget(seed)
			b.learned[name] = seed
		}
	}
	for _, book := range [...]map[string]string{b.reported, b.learned} {
		for name := range book {
			if b.reported[name] != b.learned[name] && !slices.Contains(moved, name) {
				moved = append(moved, name)
			}
		}
	}
	b.reported = maps.Clone(b.learned)
	return moved
}

// Advice says what to configure, if seeds answer but the names that they give cannot be reached.
func (b *AddressBook) Advice(ctx context.Context, d *sdam.Description) string {
	unreachable := func(s sdam.Server) bool {
		return errors.As(s.Err, new(net.Error)) && b.given[s.Address] == "" && !slices.Contains(b.Options.Hosts, s.Address)
	}
	if !slices.ContainsFunc(d.Servers, unreachable) {
		return ""
	}
	if b.learn {
		return b.Warning()
	}
	aliases := b.aliases(ctx)
	var pairs []string
	for _, s := range d.Servers {
		if seed := aliases[s.Address]; seed != "" && unreachable(s) {
			pairs = append(pairs, fmt.Sprintf("%q: %q", s.Address, seed))
		}
	}
	if pairs == nil {
		return b.Warning()
	}
	return "the seeds answer, but the names that they give cannot be reached from here: run with --learn-addresses, " +
		"or add this line to the cluster: addressMap: {" + strings.Join(pairs, ", ") + "}"
}
