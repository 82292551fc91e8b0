package e2e

import (
	"errors"
	"io"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// stepTimeout bounds one step of a test. Only a failure takes this long.
const stepTimeout = time.Minute

// client is a raw connection, for the test's own goroutine. Commands are keys and values in turn.
type client struct {
	*socket
	t  *testing.T
	db string
}

type socket struct {
	conn interface {
		net.Conn
		CloseWrite() error
	}
	lastID int
}

func dial(t *testing.T, address, db string) *client {
	t.Helper()
	conn, err := net.DialTimeout("tcp", address, stepTimeout)
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return &client{socket: &socket{conn: conn.(*net.TCPConn)}, t: t, db: db}
}

// on returns the same connection, addressing another database.
func (c *client) on(db string) *client { return &client{socket: c.socket, t: c.t, db: db} }

func (c *client) write(data []byte) {
	c.t.Helper()
	must(c.t, c.conn.SetWriteDeadline(time.Now().Add(stepTimeout)))
	_, err := c.conn.Write(data)
	must(c.t, err)
}

func (c *client) send(command ...any) {
	c.t.Helper()
	c.write(c.msg(0, c.body(command...)))
}

// unacknowledged makes a w:0 write as drivers do.
func (c *client) unacknowledged(flags int, command ...any) []byte {
	return c.msg(moreToCome|flags, c.body(append(command, "writeConcern", doc("w", 0))...))
}

// next returns the next message, or false if the peer has closed the connection.
func (c *client) next() (message, bool) {
	c.t.Helper()
	must(c.t, c.conn.SetReadDeadline(time.Now().Add(stepTimeout)))
	prefix := make([]byte, 4)
	_, err := io.ReadFull(c.conn, prefix)
	if errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) {
		return message{}, false
	}
	must(c.t, err)
	length := int(le.Uint32(prefix))
	if length <= headerSize || length > largestMessage {
		c.t.Fatalf("a reply of %d bytes", length)
	}
	data := make([]byte, length)
	copy(data, prefix)
	_, err = io.ReadFull(c.conn, data[4:])
	must(c.t, err)
	return parse(c.t, data), true
}

// answerTo returns the next message, which must answer the given one.
func (c *client) answerTo(id int) message {
	c.t.Helper()
	m, open := c.next()
	if !open {
		c.t.Fatal("the connection was closed where a reply was due")
	}
	equal(c.t, "responseTo", m.responseTo, id)
	return m
}

// reply returns the only answer to the latest request.
func (c *client) reply() bson.Raw {
	c.t.Helper()
	m := c.answerTo(c.lastID)
	equal(c.t, "opcode", m.opcode, opMsg)
	equal(c.t, "moreToCome", m.flags&moreToCome, 0)
	return m.body
}

func (c *client) run(command ...any) bson.Raw {
	c.t.Helper()
	c.send(command...)
	return c.reply()
}

func (c *client) ok(command ...any) bson.Raw {
	c.t.Helper()
	return accepted(c.t, c.run(command...))
}

// count returns the exact number of documents that match.
func (c *client) count(filter ...any) int {
	c.t.Helper()
	query := append(doc("_id", doc("$exists", true)), doc(filter...)...)
	return number(c.t, c.ok("count", coll, "query", query), "n")
}

// value returns field v of one document.
func (c *client) value(id int) int {
	c.t.Helper()
	found := batch(c.t, c.run("find", coll, "filter", doc("_id", id)))
	equal(c.t, "documents found", len(found), 1)
	return number(c.t, found[0], "v")
}

// leave hangs up, and returns once the peer has done so too.
func (c *client) leave() {
	c.t.Helper()
	must(c.t, c.conn.CloseWrite())
	if m, open := c.next(); open {
		c.t.Fatalf("a reply came after the client left: %s", m.body)
	}
}

// silent reports whether nothing has arrived. If something has, the connection is of no further use.
func (c *client) silent() bool {
	c.t.Helper()
	// A deadline in the past would fail the read without looking.
	must(c.t, c.conn.SetReadDeadline(time.Now().Add(20*time.Millisecond)))
	_, err := c.conn.Read(make([]byte, 1))
	return errors.Is(err, os.ErrDeadlineExceeded)
}

// hasReply reports whether something has arrived, and leaves it unread.
func (c *client) hasReply() bool {
	c.t.Helper()
	raw, err := c.conn.(*net.TCPConn).SyscallConn()
	must(c.t, err)
	n := 0
	must(c.t, raw.Control(func(fd uintptr) {
		n, _, _ = syscall.Recvfrom(int(fd), make([]byte, 1), syscall.MSG_PEEK|syscall.MSG_DONTWAIT)
	}))
	return n > 0
}

func (c *client) unanswered() {
	c.t.Helper()
	if !c.silent() {
		c.t.Fatal("want silence, got a reply or the connection's end")
	}
}
