package transport

import (
	"crypto/tls"
	"net"
)

// Turns lets only a few handshakes compute at a time. Thousands at once would otherwise all stand
// before an event loop in the runtime's queue. One that waits for its peer holds no turn.
type Turns chan struct{}

// Server is a role for Secure.
func (t Turns) Server(conn net.Conn, config *tls.Config) *tls.Conn {
	conn.(*records).turns = t
	return tls.Server(conn, config)
}

// outOfTurn runs a blocking call of a handshake.
func (r *records) outOfTurn(call func([]byte) (int, error), b []byte) (int, error) {
	r.endTurn()
	n, err := call(b)
	r.inTurn = r.turns != nil && err == nil
	if r.inTurn {
		r.turns <- struct{}{}
	}
	return n, err
}

func (r *records) endTurn() {
	if r.inTurn {
		r.inTurn = false
		<-r.turns
	}
}
