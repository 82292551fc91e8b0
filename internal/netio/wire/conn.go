// Package wire runs commands over a blocking connection, for work that is off
// the event loops: monitors, handshakes and tools. One goroutine uses a Conn at
// a time; any may close it.
package wire

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"time"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/mongoroute/mongoroute/internal/protocol/bsonwalk"
	"github.com/mongoroute/mongoroute/opmsg"
)

// APIVersionRequired is the code with which a server with requireApiVersion refuses a command that lacks APIVersion.
const APIVersionRequired = 498870

// APIVersion is the field that it wants. Without apiStrict it rules out no command.
var APIVersion = bsoncore.AppendStringElement(nil, "apiVersion", "1")

// Conn exchanges OP_MSG commands with a server. After any error, close it.
type Conn struct {
	conn   net.Conn
	lastID int32
	expect int32 // the responseTo of the next reply

	// A server with requireApiVersion refuses the first command, which is sent again. The
	// field is not given unasked, since older servers and their imitations refuse it.
	last      bsoncore.Document
	lastFlags opmsg.Flags
	versioned bool
}

// NewConn takes over conn. It never reads past the end of a reply, so conn can
// be handed on between commands.
func NewConn(conn net.Conn) *Conn { return &Conn{conn: conn} }

// Close closes the connection.
func (c *Conn) Close() error { return c.conn.Close() }

// Private reports whether the connection says that nobody on a network can read what is sent.
func (c *Conn) Private() bool {
	conn, says := c.conn.(interface{ Private() bool })
	return says && conn.Private()
}

// Command sends body and returns the reply, whatever its ok field says.
func (c *Conn) Command(ctx context.Context, body bsoncore.Document) (bsoncore.Document, error) {
	if err := c.Send(ctx, body, 0); err != nil {
		return nil, err
	}
	reply, _, err := c.Receive(ctx)
	return reply, err
}

// Send writes one command.
func (c *Conn) Send(ctx context.Context, body bsoncore.Document, flags opmsg.Flags) error {
	c.lastID++
	c.expect, c.last, c.lastFlags = c.lastID, body, flags
	if c.versioned {
		body = bsoncore.BuildDocument(nil, body[4:len(body)-1], APIVersion)
	}
	return c.withContext(ctx, func() error {
		_, err := c.conn.Write(opmsg.AppendMsg(nil, c.lastID, 0, flags, body))
		return err
	})
}

// Receive reads one reply, whose BSON is valid at every depth.
func (c *Conn) Receive(ctx context.Context) (body bsoncore.Document, moreToCome bool, err error) {
	body, moreToCome, err = c.receive(ctx)
	if err != nil || moreToCome || c.versioned || Failure(body).Code != APIVersionRequired {
		return body, moreToCome, err
	}
	c.versioned = true
	if err := c.Send(ctx, c.last, c.lastFlags); err != nil {
		return nil, false, err
	}
	return c.receive(ctx)
}

func (c *Conn) receive(ctx context.Context) (body bsoncore.Document, moreToCome bool, err error) {
	var message []byte
	err = c.withContext(ctx, func() (err error) {
		message, err = ReadMessage(c.conn)
		return err
	})
	if err != nil {
		return nil, false, err
	}
	m, err := opmsg.ParseMsg(message)
	if err != nil {
		return nil, false, err
	}
	h, _ := opmsg.ParseHeader(message)
	if h.ResponseTo != c.expect {
		return nil, false, fmt.Errorf("%w: a reply to request %d, not %d", opmsg.ErrMalformed, h.ResponseTo, c.expect)
	}
	if err := bsonwalk.Validate(m.Body); err != nil {
		return nil, false, fmt.Errorf("%w: %w", opmsg.ErrMalformed, err)
	}
	c.expect = h.RequestID
	return bsoncore.Document(m.Body), m.Flags&opmsg.MoreToCome != 0, nil
}

// withContext runs op, and interrupts it when ctx ends.
func (c *Conn) withContext(ctx context.Context, op func() error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	stop := context.AfterFunc(ctx, func() { _ = c.conn.SetDeadline(time.Unix(1, 0)) })
	err := op()
	if !stop() {
		return ctx.Err()
	}
	return err
}

// ReadMessage reads one whole message of any opcode.
func ReadMessage(r io.Reader) ([]byte, error) {
	var prefix [4]byte
	if _, err := io.ReadFull(r, prefix[:]); err != nil {
		return nil, err
	}
	length, err := opmsg.Length(prefix[:])
	if err != nil {
		return nil, err
	}
	message := bytes.NewBuffer(prefix[:])
	if _, err := io.CopyN(message, r, int64(length-len(prefix))); err != nil {
		return nil, fmt.Errorf("a message was cut short: %w", err)
	}
	return message.Bytes(), nil
}
