package route

import (
	"crypto/rand"
	"maps"

	"github.com/mongoroute/mongoroute/internal/protocol/command"
)

// SessionKey names a client's session, whose ids are only unique for each user.
type SessionKey struct {
	Owner   uint64
	Session [16]byte
}

// Sessions are the proxy's own logical sessions for one user. Each serves one
// write at a time. One that a server has forgotten is still good, since its
// numbers only rise.
type Sessions struct {
	idle []command.Number // the last that each has used
	// displaced are clients' sessions whose writes have run in these, and so have not kept them alive.
	displaced map[[16]byte]struct{}
}

// Take returns a number that has never been used.
func (s *Sessions) Take() (n command.Number) {
	if last := len(s.idle) - 1; last >= 0 {
		n, s.idle = s.idle[last], s.idle[:last]
	} else {
		_, _ = rand.Read(n.Session[:]) // it cannot fail
		n.Session[6] = n.Session[6]&0x0f | 0x40
		n.Session[8] = n.Session[8]&0x3f | 0x80
	}
	n.Transaction++
	return n
}

// Return makes n's session available again, unless it is retired: an attempt under it may
// still be running, and the next write would wait behind that one, or a kill names it.
func (s *Sessions) Return(n command.Number, retired bool) {
	if !retired {
		s.idle = append(s.idle, n)
	}
}

// Displace notes a client's session. It returns how many there are if that is a new one, and else 0.
func (s *Sessions) Displace(session [16]byte) int {
	if _, known := s.displaced[session]; known || session == [16]byte{} {
		return 0
	}
	if s.displaced == nil {
		s.displaced = map[[16]byte]struct{}{}
	}
	s.displaced[session] = struct{}{}
	return len(s.displaced)
}

// Refresh returns the command that keeps the displaced sessions alive, or nil, and forgets them.
func (s *Sessions) Refresh() []byte {
	if len(s.displaced) == 0 {
		return nil
	}
	defer func() { s.displaced = nil }()
	return command.RefreshSessions(maps.Keys(s.displaced))
}
