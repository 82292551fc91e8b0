package sdam

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"regexp"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/mongoroute/mongoroute/internal/awake"
	"github.com/mongoroute/mongoroute/internal/netio/wire"
	"github.com/mongoroute/mongoroute/internal/panics"
	"github.com/mongoroute/mongoroute/internal/protocol/bsonwalk"
	"github.com/mongoroute/mongoroute/opmsg"
)

// probe says hello to one server over a connection of its own, which it opens
// when needed and closes after any failure. One goroutine uses it.
type probe struct {
	config  *Config
	address string

	conn       *wire.Conn
	ip         netip.Addr       // of conn's far end
	helloOK    bool             // the server knows hello, and not just isMaster
	moreToCome bool             // the server will reply again unasked
	version    *TopologyVersion // of the last reply; nil if the server cannot stream
}

// checkResult is the outcome of one hello.
type checkResult struct {
	server    Server
	reply     bson.Raw      // nil after a network error
	elapsed   time.Duration // without the dial, if that succeeded
	suspended bool          // this process was, so elapsed is no round trip
}

// run makes one check. It may be awaited only if version is set.
func (p *probe) run(ctx context.Context, awaited bool) (a checkResult) {
	defer func() {
		if cause := recover(); cause != nil {
			a = checkResult{server: Server{Address: p.address, Err: panics.Describe(cause)}}
			p.close()
		}
	}()
	var wait time.Duration
	if awaited {
		wait = p.config.HeartbeatFrequency
	}
	ctx, cancel := p.config.withTimeout(ctx, wait)
	defer cancel()

	start := time.Now()
	command, err := p.prepare(ctx, awaited)
	var reply bsoncore.Document
	if err == nil {
		start = time.Now()
		reply, err = p.exchange(ctx, command, awaited)
	}
	a = checkResult{reply: bson.Raw(reply), elapsed: time.Since(start), suspended: awake.Suspended(ctx)}
	if err != nil {
		a.server = Server{Address: p.address, Err: describeFailure(err, p.config.ConnectTimeout+wait)}
	} else {
		a.server = ParseHello(p.address, a.reply)
		a.server.IP = p.ip
	}
	p.version = a.server.TopologyVersion
	p.helloOK = p.helloOK || bsonwalk.Lookup(reply, "helloOk").True()
	if a.server.Err != nil || p.moreToCome && (!awaited || p.version == nil) {
		p.close()
	}
	return a
}

// prepare connects if need be, and returns the command to send.
func (p *probe) prepare(ctx context.Context, awaited bool) (bsoncore.Document, error) {
	if p.conn != nil {
		return p.hello(awaited), nil
	}
	conn, err := awake.Dial(ctx, func() (net.Conn, error) { return p.config.Dial(ctx, p.address) })
	if err != nil {
		return nil, err
	}
	p.conn = wire.NewConn(conn)
	if remote, ok := conn.RemoteAddr().(*net.TCPAddr); ok {
		p.ip = remote.AddrPort().Addr().Unmap()
	}
	return wire.Handshake(p.config.AppName), nil
}

func (p *probe) hello(awaited bool) bsoncore.Document {
	name := "isMaster"
	if p.helloOK {
		name = "hello"
	}
	b := bsoncore.NewDocumentBuilder().AppendInt32(name, 1)
	if awaited {
		b.StartDocument("topologyVersion").
			AppendObjectID("processId", p.version.ProcessID).AppendInt64("counter", p.version.Counter).
			FinishDocument()
		b.AppendInt64("maxAwaitTimeMS", p.config.HeartbeatFrequency.Milliseconds())
	}
	return b.AppendString("$db", "admin").Build()
}

func (p *probe) exchange(ctx context.Context, command bsoncore.Document, awaited bool) (reply bsoncore.Document, err error) {
	if !p.moreToCome {
		var flags opmsg.Flags
		if awaited {
			flags = opmsg.ExhaustAllowed
		}
		if err := p.conn.Send(ctx, command, flags); err != nil {
			return nil, err
		}
	}
	reply, p.moreToCome, err = p.conn.Receive(ctx)
	return reply, err
}

func (p *probe) close() {
	if p.conn != nil {
		_ = p.conn.Close() // nothing is left to flush
	}
	*p = probe{config: p.config, address: p.address}
}

// localEnd is how package net names our end of a connection, whose port differs each time.
var localEnd = regexp.MustCompile(`\S+->`)

// reworded is an error under another text.
type reworded struct {
	text  string
	cause error
}

func (e reworded) Error() string { return e.text }
func (e reworded) Unwrap() error { return e.cause }

// describeFailure rewrites a network error so that it stands alone, and so that
// the same fault reads the same on each new connection and makes no new event.
func describeFailure(err error, limit time.Duration) error {
	text := localEnd.ReplaceAllString(err.Error(), "")
	switch _, named := errors.AsType[*net.OpError](err); {
	case named:
	case errors.Is(err, io.EOF):
		text = "the server closed the connection: " + text
	case errors.Is(err, context.DeadlineExceeded) && limit > 0:
		text = fmt.Sprintf("no reply to hello in time (the limit is %v): %s", limit, text)
	}
	return reworded{text, err}
}
