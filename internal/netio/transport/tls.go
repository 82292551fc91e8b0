package transport

import (
	"context"
	"crypto/tls"
	"errors"
	"net"

	"github.com/mongoroute/mongoroute/opmsg"
)

// ErrPlainOnTLS reports a peer that sent a wire-protocol message in place of a handshake.
var ErrPlainOnTLS = errors.New("the peer speaks plain text on a TLS connection")

// Secured is a TLS connection that blocks like any other until it is enrolled.
// From then on its record layer runs on the loop.
type Secured struct {
	*tls.Conn
	records records
}

// Secure runs a handshake on raw, where role is tls.Client or tls.Server. It
// closes raw if that fails.
func Secure(ctx context.Context, raw net.Conn, role func(net.Conn, *tls.Config) *tls.Conn, config *tls.Config) (*Secured, error) {
	s := &Secured{records: records{Conn: raw}}
	s.Conn = role(&s.records, config)
	defer func() {
		s.records.endTurn()
		s.records.turns = nil
	}()
	err := s.HandshakeContext(ctx)
	if err == nil {
		return s, nil
	}
	_ = raw.Close()
	if header, ok := errors.AsType[tls.RecordHeaderError](err); ok && !looksLikeTLS(header.RecordHeader[:]) {
		if _, err := opmsg.Length(header.RecordHeader[:]); err == nil {
			return nil, ErrPlainOnTLS
		}
	}
	return nil, err
}

// looksLikeTLS recognises the start of a handshake or alert record. Read as a
// message's length, most such starts are possible, so it is only a diagnosis.
func looksLikeTLS(data []byte) bool {
	return len(data) >= 3 && (data[0] == 0x16 || data[0] == 0x15) && data[1] == 3 && data[2] <= 4
}

// isClientHello recognises a ClientHello for certain: as a message, it would
// have the record's version, length and type where the length and opcode go.
func isClientHello(data []byte) bool {
	if len(data) < opmsg.HeaderSize || !looksLikeTLS(data) || data[5] != 1 || data[9] != 3 {
		return false
	}
	h, _ := opmsg.ParseHeader(data)
	return h.OpCode < opmsg.OpUpdate || h.OpCode > opmsg.OpMsg
}

// records is what crypto/tls takes for the socket.
type records struct {
	net.Conn
	conn *conn  // nil until enrolled
	in   []byte // borrowed from the loop for one decrypt

	turns  Turns // nil but in a handshake that takes them
	inTurn bool
}

// wouldBlock is temporary, so crypto/tls keeps its partial record and lets us try again.
type wouldBlock struct{}

func (wouldBlock) Error() string   { return "no more bytes yet" }
func (wouldBlock) Timeout() bool   { return true }
func (wouldBlock) Temporary() bool { return true }

func (r *records) Read(b []byte) (int, error) {
	if r.conn == nil {
		return r.outOfTurn(r.Conn.Read, b)
	}
	if len(r.in) == 0 {
		return 0, wouldBlock{}
	}
	n := copy(b, r.in)
	r.in = r.in[n:]
	return n, nil
}

func (r *records) Write(b []byte) (int, error) {
	if r.conn == nil {
		return r.outOfTurn(r.Conn.Write, b)
	}
	l := r.conn.loop
	l.cipher = append(l.cipher, b...)
	return len(b), nil
}

func (c *conn) encrypt(plain []byte) {
	_, err := c.tls.Write(plain)
	c.writeCipher()
	if err != nil {
		c.loop.Post(c.contained(func() { c.end(err) })) // Send must not call the handler
	}
}

// writeCipher writes, in one system call, the records that crypto/tls just made.
func (c *conn) writeCipher() {
	cipher := c.loop.cipher
	c.loop.cipher = cipher[:0]
	if len(cipher) == 0 || c.ended {
		return
	}
	if c.out == nil || len(c.out.cipher) == 0 {
		cipher = cipher[c.writeRaw(cipher):]
	}
	if len(cipher) > 0 {
		out := c.backlog()
		out.cipher = append(out.cipher, cipher...)
	}
}

// sendCloseNotify lets a TLS peer tell a close from a cut. Behind a backlog it would be a lie.
func (c *conn) sendCloseNotify() {
	if c.tls != nil && !c.ended && c.out == nil {
		_ = c.tls.CloseWrite()
		c.writeCipher()
	}
}

// maxCipher is more than messages leave waiting. Only the answers to a peer's key updates can pass it.
const maxCipher = 2 * bulkChunk

var errUnreadRecords = errors.New("the peer does not read the TLS records that it asks for")

// maxRecord is the most plain text in one record. crypto/tls can hold back
// about that much from earlier reads.
const maxRecord = 16 << 10

func (c *conn) decrypt(data []byte) {
	l := c.loop
	if l.plain == nil {
		l.plain = make([]byte, readChunk+2*maxRecord)
	}
	c.tls.records.in = data
	var err error
	for err == nil && !c.released {
		total := 0
		for n := 0; err == nil && total < len(l.plain); total += n {
			n, err = c.tls.Read(l.plain[total:])
		}
		c.writeCipher() // an answer to a key update, or an alert
		c.receive(l.plain[:total])
		if c.out != nil && len(c.out.cipher) > maxCipher {
			err = errUnreadRecords
		}
	}
	c.tls.records.in = nil
	if err != error(wouldBlock{}) { //nolint:errorlint // passed through unwrapped
		c.end(err)
	}
}
