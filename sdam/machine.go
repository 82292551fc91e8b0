package sdam

import (
	"cmp"
	"errors"
	"slices"
	"time"
)

// Machine applies the discovery rules to the outcomes that it is given. It has
// no clock, goroutine or randomness, so equal inputs give equal results. It
// neither dials nor polls SRV records. Call Open first.
type Machine struct {
	config  Config
	current *Description
	// firstGeneration is above the generation of every server ever removed, so
	// that connections from before a removal never pass for new ones.
	firstGeneration uint64
}

// Effects is what a Machine asks of its owner after an input.
type Effects struct {
	// Events are to be published in order. ServerOpening and ServerClosed also
	// say when to begin and stop checking a server.
	Events []Event
	// Check lists servers that should be checked without waiting for their
	// next heartbeat.
	Check []string

	urgency urgency
}

// urgency says what a request for a check does to the check in progress.
type urgency uint8

const (
	whenIdle    urgency = iota // nothing; a waiting stream is as good as a check
	cancelAwait                // a stream that stays silent until the floor has passed is cancelled
	reconnect                  // the check is cancelled now, and its connection closed
)

// NewMachine returns a Machine whose description holds the seeds.
func NewMachine(config Config) (*Machine, error) {
	config, err := config.normalized()
	if err != nil {
		return nil, err
	}
	d := &Description{Type: config.initialType(), SetName: config.ReplicaSet, HeartbeatFrequency: config.HeartbeatFrequency}
	for _, address := range config.Seeds {
		d.Servers = append(d.Servers, Server{Address: address})
	}
	return &Machine{config: config, current: d}, nil
}

// Description returns the current snapshot. An input that the Machine ignores
// leaves the same pointer.
func (m *Machine) Description() *Description { return m.current }

// Open returns the events that begin a topology's life.
func (m *Machine) Open() Effects {
	events := []Event{
		{Kind: TopologyOpening},
		{Kind: TopologyChanged, Previous: m.empty(), Description: m.current},
	}
	for i := range m.current.Servers {
		events = append(events, Event{Kind: ServerOpening, Address: m.current.Servers[i].Address})
	}
	if m.current.Type == LoadBalanced {
		c := m.begin()
		c.replace(Server{Address: m.config.Seeds[0], Type: LoadBalancer})
		events = append(events, c.commit().Events...)
	}
	return Effects{Events: events}
}

// Close removes every server, so that all later input is ignored.
func (m *Machine) Close() Effects {
	c := m.begin()
	c.keepOnly(nil, nil)
	c.Description = m.empty()
	effects := c.commit()
	effects.Events = append(effects.Events, Event{Kind: TopologyClosed})
	return effects
}

func (m *Machine) empty() *Description {
	return &Description{HeartbeatFrequency: m.config.HeartbeatFrequency}
}

// ReportCheck applies the outcome of a check: the result of [ParseHello], or a
// Server with only Address, Err and LastUpdate. A failure clears the pool, and
// interrupts it if Err is a timeout.
func (m *Machine) ReportCheck(outcome Server) Effects {
	old, ok := m.monitored(outcome.Address)
	if !ok || old.TopologyVersion.after(outcome.TopologyVersion) {
		return Effects{}
	}
	c := m.begin()
	if outcome.Err != nil {
		c.clearPool(outcome.Address, isTimeout(outcome.Err))
	}
	c.apply(outcome)
	return c.commit()
}

// ReportHandshake applies the hello reply of an application's connection that
// was begun in the given pool generation. A failed one belongs to ReportError.
func (m *Machine) ReportHandshake(generation uint64, outcome Server) Effects {
	old, ok := m.monitored(outcome.Address)
	if !ok || generation < old.Pool.Generation || outcome.Err != nil {
		return Effects{}
	}
	return m.ReportCheck(outcome)
}

// reportFirstRTT replaces the round trip that has stood in for a server's since an outage. The server must be present.
func (m *Machine) reportFirstRTT(address string, rtt time.Duration) Effects {
	c := m.begin()
	s, _ := c.Server(address)
	s.RTT = rtt
	return c.commit()
}

// Interrupt marks a server Unknown and clears its pool, connections in use too.
func (m *Machine) Interrupt(address string, cause error) Effects {
	if _, ok := m.monitored(address); !ok {
		return Effects{}
	}
	if cause == nil {
		cause = errors.New("the server is not responding")
	}
	return m.disconnect(address, cause, true)
}

// disconnect gives up on every connection to a server, the monitor's included.
func (m *Machine) disconnect(address string, cause error, interrupt bool) Effects {
	c := m.begin()
	c.clearPool(address, interrupt)
	c.apply(Server{Address: address, Err: cause})
	c.check(address, reconnect)
	return c.commit()
}

// reportHosts applies a poll of SRV records. Under srvMaxHosts, earlier hosts
// are added first.
func (m *Machine) reportHosts(hosts []string) Effects {
	if !m.pollsSRV() || len(hosts) == 0 {
		return Effects{}
	}
	c := m.begin()
	c.keepOnly(hosts, errors.New("no SRV record names it"))
	for _, host := range hosts {
		if limit := m.config.SRV.MaxHosts; limit == 0 || len(c.Servers) < limit {
			c.add(host)
		}
	}
	return c.commit()
}

func (m *Machine) pollsSRV() bool {
	return m.config.SRV != nil && m.current.Type.followsSRV()
}

// monitored finds a server whose description can change.
func (m *Machine) monitored(address string) (*Server, bool) {
	s, ok := m.current.Server(address)
	return s, ok && m.current.Type != LoadBalanced
}

// change is the next description, while it is still private.
type change struct {
	*Description
	machine *Machine
	effects Effects
}

func (m *Machine) begin() *change {
	next := *m.current
	next.Servers = slices.Clone(next.Servers)
	return &change{Description: &next, machine: m}
}

func (c *change) commit() Effects {
	c.Incompatible = incompatibility(c.Servers)
	c.SessionTimeoutMinutes = sessionTimeout(c.Servers)
	if previous := c.machine.current; !previous.equal(c.Description) {
		c.emit(Event{Kind: TopologyChanged, Previous: previous, Description: c.Description})
	}
	c.machine.current = c.Description
	return c.effects
}

func (c *change) emit(e Event) { c.effects.Events = append(c.effects.Events, e) }

func (c *change) check(address string, u urgency) {
	c.effects.Check = append(c.effects.Check, address)
	c.effects.urgency = max(c.effects.urgency, u)
}

func (c *change) clearPool(address string, interrupt bool) {
	s, _ := c.Server(address)
	s.Pool.clear(interrupt)
}

// replace stores a new description of a server that is present.
func (c *change) replace(next Server) {
	s, _ := c.Server(next.Address)
	previous := *s
	next.Pool, next.IP = previous.Pool, cmp.Or(next.IP, previous.IP)
	next.Pool.Ready = next.Pool.Ready || next.Type.Known()
	*s = next
	if !previous.equal(&next) {
		c.emit(Event{Kind: ServerChanged, Address: next.Address, PreviousServer: &previous, Server: &next})
	}
}

func (c *change) add(addresses ...string) {
	for _, address := range addresses {
		if _, ok := c.Server(address); ok {
			continue
		}
		at := slices.IndexFunc(c.Servers, func(s Server) bool { return s.Address > address })
		if at < 0 {
			at = len(c.Servers)
		}
		c.Servers = slices.Insert(c.Servers, at, Server{Address: address, Pool: PoolState{Generation: c.machine.firstGeneration}})
		c.emit(Event{Kind: ServerOpening, Address: address})
	}
}

func (c *change) remove(address string, reason error) {
	s, _ := c.Server(address)
	c.machine.firstGeneration = max(c.machine.firstGeneration, s.Pool.Generation+1)
	c.Servers = slices.DeleteFunc(c.Servers, func(s Server) bool { return s.Address == address })
	c.lastRemoval = " (" + address + " was removed: " + errorText(reason) + ")"
	c.emit(Event{Kind: ServerClosed, Address: address, Err: reason})
}

func (c *change) keepOnly(addresses []string, reason error) {
	for _, s := range slices.Clone(c.Servers) {
		if !slices.Contains(addresses, s.Address) {
			c.remove(s.Address, reason)
		}
	}
}
