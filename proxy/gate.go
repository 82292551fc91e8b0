package proxy

import (
	"fmt"
	"math"
	"net/netip"
	"sync"
	"syscall"
)

// gate counts clients, for all listeners, and says when there are too many.
type gate struct {
	mu        sync.Mutex
	clients   int
	byAddress map[netip.Addr]int
}

// enter counts a client unless there are too many in all. descriptors is how many may be open.
func (g *gate) enter(limit, descriptors int) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case g.clients >= limit:
		return fmt.Errorf("too many clients: limits.maxClients is %d", limit)
	case g.clients >= descriptors:
		return fmt.Errorf("too many clients: the proxy is near its open-file limit with %d", g.clients)
	}
	g.clients++
	return nil
}

// identify counts a client that has entered toward its address, unless that has too many.
func (g *gate) identify(address netip.Addr, limit int) error {
	if !address.IsValid() {
		return nil
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.byAddress[address] >= limit {
		return fmt.Errorf("too many clients from %v: limits.maxClientsPerAddress is %d", address, limit)
	}
	if g.byAddress == nil {
		g.byAddress = map[netip.Addr]int{}
	}
	g.byAddress[address]++
	return nil
}

// leave undoes enter, and identify if address is valid.
func (g *gate) leave(address netip.Addr) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.clients--
	if n := g.byAddress[address]; n > 1 {
		g.byAddress[address] = n - 1
	} else {
		delete(g.byAddress, address)
	}
}

// descriptorsForClients is the open-file limit less what serving the clients
// needs: server connections, monitors, and a margin for new ones and for refusals.
func (p *Proxy) descriptorsForClients() int {
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil || limit.Cur > math.MaxInt32 {
		return math.MaxInt32
	}
	const perLoop, perMember, fixed = 3, 2, 16
	n := int(limit.Cur)
	n -= min(n/4, 512) + fixed + perLoop*len(p.workers)
	for _, c := range p.clusters {
		for _, m := range c.view.Load().members {
			n -= perMember + m.pool.Open()
		}
	}
	return n
}
