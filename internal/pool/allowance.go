package pool

// This file lowers Limits.Total to the descriptors that the process can spare.
// Any goroutine may call its methods.

// SetLimits changes the limits. Sweeps close the idle connections above them,
// and let in those who waited for higher ones.
func (m *Member) SetLimits(limits Limits) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.configured = limits
	m.applyLimits()
}

// Needs returns the least that Allow can leave the member.
func (m *Member) Needs() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.needs()
}

// InUse returns how many requests have a connection, or are about to.
func (m *Member) InUse() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.inUse()
}

func (m *Member) inUse() (permits int) {
	for _, lane := range m.permits {
		permits += lane.all
	}
	return permits
}

// needs adds to what is in use the places that Total keeps for reads, the reserve and
// the control lane. They never add to Total, or each call would make room for the next.
func (m *Member) needs() int {
	used := max(m.open, m.inUse())
	return max(used, min(used+used/4+4, m.limits.Load().Total))
}

// Allow bounds the member's connections by n as well as by Total, or by Needs if that is more.
func (m *Member) Allow(n int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.allowed = max(n, m.needs(), 1)
	m.applyLimits()
}

func (m *Member) applyLimits() {
	limits := m.configured
	limits.allowFor(m.distance.roundTrip())
	if m.allowed != 0 && (limits.Total == 0 || m.allowed < limits.Total) {
		limits.Total, limits.lowered = m.allowed, true
	}
	if old := m.limits.Load(); old == nil || *old != limits {
		m.limits.Store(new(limits))
	}
}
