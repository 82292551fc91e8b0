package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/mongoroute/mongoroute/internal/netio/wire"
	"github.com/mongoroute/mongoroute/internal/protocol/bsonwalk"
	"github.com/mongoroute/mongoroute/opmsg"
)

// replyTimeout is how long a connection or a last reply may take before the round fails.
const replyTimeout = time.Minute

const application = "mongoroute-bench"

// client sends one request at a time. Once its buffer has grown, an exchange allocates nothing.
type client struct {
	conn     net.Conn
	reader   messageReader
	request  *request
	sent     int64
	verified []byte // a compressed reply that has been inflated and checked
	tally    tally
}

// tally is what a client saw while the round was being measured.
type tally struct {
	latencies []time.Duration
	bytes     int
	inserts   int
	numbered  int // inserts that reached the responder with a txnNumber
}

// connect opens a connection as a driver does, and returns the reply to its handshake.
func connect(ctx context.Context, address string) (net.Conn, bsoncore.Document, error) {
	return connectNamed(application)(ctx, address)
}

// connectNamed makes plain connections of the application with that name.
func connectNamed(name string) connector {
	return func(ctx context.Context, address string) (net.Conn, bsoncore.Document, error) {
		return connectOver(ctx, address, name, func(conn net.Conn) net.Conn { return conn })
	}
}

// connector takes the place of connect for an upstream that demands more.
type connector func(ctx context.Context, address string) (net.Conn, bsoncore.Document, error)

func (c connector) orPlain() connector {
	if c == nil {
		return connect
	}
	return c
}

func connectOver(ctx context.Context, address, name string, layer func(net.Conn) net.Conn) (net.Conn, bsoncore.Document, error) {
	ctx, cancel := context.WithTimeout(ctx, replyTimeout)
	defer cancel()
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, nil, err
	}
	// Closing leaves no TIME_WAIT, or a few rounds of 15,000 would use up the ports.
	lingerErr := conn.(*net.TCPConn).SetLinger(0)
	conn = layer(conn)
	hello, err := wire.NewConn(conn).Command(ctx, wire.Handshake(name))
	if err == nil {
		err = errors.Join(lingerErr, wire.Check(hello), conn.SetDeadline(time.Time{}))
	}
	if err != nil {
		return nil, nil, errors.Join(fmt.Errorf("handshake with %s: %w", address, err), conn.Close())
	}
	return conn, hello, nil
}

// newClient returns a client that has had one good reply.
func newClient(ctx context.Context, address string, w work, s session) (*client, error) {
	conn, _, err := s.connect.orPlain()(ctx, address)
	if err != nil {
		return nil, err
	}
	c := &client{conn: conn, reader: messageReader{from: conn}, request: w(s)}
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	_ = conn.SetDeadline(time.Now().Add(replyTimeout)) // on a closed connection, the exchange fails too
	if c.request.prepare != nil {
		err = c.request.prepare(ctx, wire.NewConn(conn))
	}
	if err == nil {
		_, err = c.exchange(new(tally))
	}
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return c, conn.SetDeadline(time.Time{})
}

// exchange sends the next request and checks its reply. The check is not in the time returned.
func (c *client) exchange(t *tally) (time.Duration, error) {
	c.sent++
	c.request.advance(c.sent)
	opmsg.SetIDs(c.request.message, int32(c.sent), 0)
	start := time.Now()
	if _, err := c.conn.Write(c.request.message); err != nil {
		return 0, err
	}
	reply, err := c.reader.next()
	took := time.Since(start)
	if err != nil {
		return 0, err
	}
	t.bytes += len(c.request.message) + len(reply)
	return took, c.check(reply, t)
}

func (c *client) check(reply []byte, t *tally) error {
	header, err := opmsg.ParseHeader(reply)
	if header.OpCode == opmsg.OpCompressed && header.ResponseTo == int32(c.sent) {
		return c.checkCompressed(reply, t)
	}
	if err != nil || header.OpCode != opmsg.OpMsg || header.ResponseTo != int32(c.sent) {
		return fmt.Errorf("request %d was answered by an %v to request %d", c.sent, header.OpCode, header.ResponseTo)
	}
	msg, err := opmsg.ParseMsg(reply)
	if err != nil {
		return err
	}
	if !bsonwalk.Lookup(msg.Body, "ok").True() {
		return fmt.Errorf("a request failed: %s", bsonwalk.Lookup(msg.Body, "errmsg").Text())
	}
	return c.request.check(msg.Body, t)
}

// messageReader reads a small message with one system call. That relies on the
// peer waiting for an answer, so bytes beyond the message are an error.
type messageReader struct {
	from   io.Reader
	buffer []byte
}

// next returns a message that is valid until the next call.
func (r *messageReader) next() ([]byte, error) {
	if r.buffer == nil {
		r.buffer = make([]byte, 1024)
	}
	have, err := io.ReadAtLeast(r.from, r.buffer, opmsg.HeaderSize)
	if err != nil {
		return nil, err
	}
	length, err := opmsg.Length(r.buffer)
	switch {
	case err != nil:
		return nil, err
	case have > length:
		return nil, errors.New("bytes arrived that no request called for")
	case length > len(r.buffer):
		r.buffer = slices.Grow(r.buffer[:have], length-have)[:length]
	}
	_, err = io.ReadFull(r.from, r.buffer[have:length])
	return r.buffer[:length], err
}
