package peers

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"github.com/mongoroute/mongoroute/internal/awake"
)

// This file finds the addresses that the config's names stand for, and keeps a link to each.

const (
	resolveInterval = 2 * time.Second
	retryPause      = 200 * time.Millisecond
	// twinTries is how often a shared address is tried at once. Each try reaches either process.
	twinTries = 20
)

var errNotTried = errors.New("it has not answered yet")

// name is one entry of the config's list. The Group's lock guards it, and its addresses.
type name struct {
	cancel    context.CancelFunc
	addresses map[netip.AddrPort]*address
	absence   // of the name itself, while it has no address
}

type address struct {
	cancel context.CancelFunc
	own    bool // it has led to this process
	absence
}

// absence is why there is no link to somewhere.
type absence struct {
	text  string
	err   error // nil while there is one
	since time.Time
}

func (a *absence) fail(err error) {
	if a.err == nil || stopped(a.err) {
		a.since = time.Now()
	}
	a.err = err
}

func stopped(err error) bool {
	lookUp, isLookUp := errors.AsType[*net.DNSError](err)
	return errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, errStarting) || isLookUp && lookUp.IsNotFound
}

func (a *absence) member() Member {
	return Member{Address: a.text, Err: a.err, Stopped: stopped(a.err), Since: a.since}
}

// absent leaves out the addresses of a family in which the name leads nowhere, if it does in the other.
func (n *name) absent() (all []Member) {
	if len(n.addresses) == 0 {
		return []Member{n.member()}
	}
	works := map[bool]bool{}
	for at, a := range n.addresses {
		works[at.Addr().Is4()] = works[at.Addr().Is4()] || a.own || a.err == nil
	}
	for at, a := range n.addresses {
		if v4 := at.Addr().Is4(); !a.own && a.err != nil && (works[v4] || !works[!v4]) {
			all = append(all, a.member())
		}
	}
	return all
}

func pause(ctx context.Context, d time.Duration) (goesOn bool) {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// follow is called under the lock.
func (g *Group) follow(text string) *name {
	n := &name{addresses: map[netip.AddrPort]*address{}, absence: absence{text, errNotTried, time.Now()}}
	var ctx context.Context
	ctx, n.cancel = context.WithCancel(g.ctx)
	g.running.Go(func() {
		for goesOn := true; goesOn; goesOn = pause(ctx, resolveInterval) {
			found, err := resolve(ctx, text)
			g.update(func() { g.resolved(ctx, n, found, err) })
		}
	})
	return n
}

func resolve(ctx context.Context, text string) (found []netip.AddrPort, err error) {
	ctx, cancel := awake.WithTimeout(ctx, silenceLimit)
	defer cancel()
	host, service, _ := net.SplitHostPort(text) // the config has checked it
	port, _ := net.DefaultResolver.LookupPort(ctx, "tcp", service)
	ips, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	for _, ip := range ips {
		found = append(found, netip.AddrPortFrom(ip.Unmap(), uint16(port)))
	}
	return found, err
}

// resolved keeps the addresses that it had if the resolver has only failed. It is called under the lock.
func (g *Group) resolved(ctx context.Context, n *name, found []netip.AddrPort, err error) {
	if err != nil {
		n.fail(err)
	}
	for at, a := range n.addresses {
		if !slices.Contains(found, at) && (err == nil || stopped(err)) {
			a.cancel()
			delete(n.addresses, at)
		}
	}
	for _, at := range found {
		if n.addresses[at] == nil && ctx.Err() == nil {
			dialing, cancel := context.WithCancel(ctx)
			a := &address{cancel: cancel, absence: absence{at.String(), errNotTried, time.Now()}}
			n.addresses[at] = a
			g.running.Go(func() { g.keepLinked(dialing, a) })
		}
	}
}

// keepLinked dials until ctx ends. A link that it has made outlasts that.
func (g *Group) keepLinked(ctx context.Context, a *address) {
	for tries := 1; ctx.Err() == nil; tries++ {
		settings := g.current()
		l, err := g.dial(ctx, a.text, settings.Token)
		own := err == nil && l.peer == g.ID
		switch {
		case err == nil && !own:
			g.serve(l, func() { a.err = nil }, func() { a.fail(errLinkLost) })
			pause(ctx, retryPause/10)
			continue
		case own:
			_ = l.conn.Close()
		}
		if settings.SharesPort && tries < twinTries && (own || errors.Is(err, errStarting)) {
			continue
		}
		g.update(func() {
			a.own = a.own || own
			a.fail(err)
			if stopped(err) && !errors.Is(err, errStarting) {
				g.forget(a.text, "")
			}
		})
		if own {
			pause(ctx, map[bool]time.Duration{true: resolveInterval, false: time.Minute}[settings.SharesPort])
		} else {
			pause(ctx, retryPause)
		}
	}
}

// forget drops the peers without a link that were at an address, which has none now, or another. It is called under the lock.
func (g *Group) forget(address, successor string) {
	for id, p := range g.peers {
		if len(p.sessions) == 0 && id != successor && p.address == address {
			delete(g.peers, id)
		}
	}
}
