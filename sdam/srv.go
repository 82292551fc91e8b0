package sdam

import (
	"cmp"
	"context"
	"math/rand/v2"
	"net"
	"strconv"
	"strings"
	"time"
)

// srvInterval is fixed because Go's resolver does not tell a record's TTL.
const srvInterval = 60 * time.Second

// SRVConfig names the records of a mongodb+srv:// URI. They are polled while
// the topology is Sharded or unknown. The first seeds are the caller's to look up.
type SRVConfig struct {
	Host     string
	Service  string        // "mongodb" if empty
	MaxHosts int           // the most routers to use; zero for all
	Resolver *net.Resolver // the system's if nil
}

// lookupSRV returns the hosts that may be trusted, in random order, and how
// long to wait before asking again.
func (c *Config) lookupSRV(ctx context.Context) (hosts []string, wait time.Duration) {
	ctx, cancel := c.withTimeout(ctx, 0)
	defer cancel()
	name := canonicalHost(c.SRV.Host)
	// An error may come with the records that were well formed. The name is asked
	// for as it was given, since a final dot keeps the search domains out.
	_, records, _ := c.SRV.Resolver.LookupSRV(ctx, cmp.Or(c.SRV.Service, "mongodb"), "tcp", c.SRV.Host)
	for _, record := range records {
		if host := canonicalHost(record.Target); inParentDomain(host, name) && record.Port != 0 {
			hosts = append(hosts, net.JoinHostPort(host, strconv.Itoa(int(record.Port))))
		}
	}
	if len(hosts) == 0 {
		return nil, c.HeartbeatFrequency
	}
	rand.Shuffle(len(hosts), func(i, j int) { hosts[i], hosts[j] = hosts[j], hosts[i] })
	return hosts, srvInterval
}

func canonicalHost(host string) string { return strings.ToLower(strings.TrimSuffix(host, ".")) }

// inParentDomain keeps a forged record from leading to someone else's server.
// A name of one or two labels is its own parent domain.
func inParentDomain(host, name string) bool {
	if strings.Count(name, ".") >= 2 {
		_, name, _ = strings.Cut(name, ".")
	}
	return strings.HasSuffix(host, "."+name)
}

func (t *Topology) pollSRV() {
	for wait := srvInterval; pause(t.ctx, wait); {
		if !t.Description().Type.followsSRV() {
			return
		}
		var hosts []string
		hosts, wait = t.config.lookupSRV(t.ctx)
		t.update(func() Effects { return t.machine.reportHosts(hosts) })
	}
}

func (t TopologyType) followsSRV() bool { return t == TopologyUnknown || t == Sharded }
