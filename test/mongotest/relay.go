package mongotest

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// Relay passes TCP connections on to its target, and breaks them on demand.
type Relay struct {
	rewrite atomic.Pointer[[2]string]
	Address string

	targets  atomic.Pointer[[]string]
	turn     atomic.Int64
	port     *Port
	listener net.Listener
	running  sync.WaitGroup
	closing  chan struct{}

	accepted, sent, roundTrip atomic.Int64

	mu     sync.Mutex
	links  map[*link]struct{}
	trap   *trap
	closed bool
}

// link is one client's connection and the one made for it.
type link struct {
	rewrite        *[2]string
	client, server net.Conn
	doomed         atomic.Pointer[trap]
	muted          atomic.Bool                   // replies are dropped
	delayed        atomic.Pointer[chan struct{}] // requests wait until it is closed
	orphaned       atomic.Bool                   // the server's side is closed, and the client's stays open
}

// StartRelay listens on loopback for connections to pass on to target.
func StartRelay(ctx context.Context, target string) (*Relay, error) {
	port, err := ReservePort()
	if err != nil {
		return nil, err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", port.Address)
	if err != nil {
		return nil, errors.Join(err, port.Close())
	}
	r := &Relay{Address: port.Address, port: port, listener: listener, links: map[*link]struct{}{}, closing: make(chan struct{})}
	r.Redirect(target)
	r.running.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			r.accepted.Add(1)
			r.running.Go(func() { r.serve(client) })
		}
	})
	return r, nil
}

// Redirect passes new connections on to other targets. Several are taken in turn, as by a plain balancer, which passes over one that refuses.
func (r *Relay) Redirect(targets ...string) { r.targets.Store(&targets) }

func (r *Relay) dial() (server net.Conn, err error) {
	targets, turn := *r.targets.Load(), int(r.turn.Add(1))
	for i := 0; i < len(targets) && server == nil; i++ {
		server, err = net.DialTimeout("tcp", targets[(turn+i)%len(targets)], waitTimeout)
	}
	return server, err
}

// Rewrite replaces a text in the replies on new connections with another of the same length. It
// is for small replies: a text that two reads divide stays as it is.
func (r *Relay) Rewrite(text, replacement string) { r.rewrite.Store(&[2]string{text, replacement}) }

// Accepted counts the connections made to the relay so far.
func (r *Relay) Accepted() int { return int(r.accepted.Load()) }

// Sent counts the bytes that clients have sent so far.
func (r *Relay) Sent() int { return int(r.sent.Load()) }

// Open counts the connections that are open now.
func (r *Relay) Open() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.links)
}

// Cut closes every open connection. New ones are still accepted.
func (r *Relay) Cut() { r.eachLink((*link).close) }

// Mute drops the replies on every open connection from now on. Requests still reach the server.
func (r *Relay) Mute() { r.eachLink(func(l *link) { l.muted.Store(true) }) }

// Delay keeps back the requests on every open connection until release is called. They then
// reach the server, even if their client has left. New connections are not delayed.
func (r *Relay) Delay() (release func()) {
	over := make(chan struct{})
	r.eachLink(func(l *link) { l.delayed.Store(&over) })
	return sync.OnceFunc(func() { close(over) })
}

// HangUp closes the client's side of every open connection. Requests that are delayed still reach the server.
func (r *Relay) HangUp() { r.eachLink(func(l *link) { _ = l.client.Close() }) }

// Orphan leaves every open connection half open, as a firewall that has forgotten it does: the
// server's side is closed, and the client hears nothing until its kernel would have given up.
func (r *Relay) Orphan(givesUpAfter time.Duration) {
	r.eachLink(func(l *link) {
		l.orphaned.Store(true)
		_ = l.server.Close()
		_ = l.client.SetReadDeadline(time.Now().Add(givesUpAfter))
	})
}

func (r *Relay) eachLink(do func(*link)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for l := range r.links {
		do(l)
	}
}

// Close stops listening and closes every connection.
func (r *Relay) Close() error {
	r.mu.Lock()
	if !r.closed {
		close(r.closing)
	}
	r.closed = true
	r.mu.Unlock()
	err := r.listener.Close()
	r.Cut()
	r.running.Wait()
	return errors.Join(err, r.port.Close())
}

func (r *Relay) serve(client net.Conn) {
	server, err := r.dial()
	if err != nil {
		_ = client.Close()
		return
	}
	if roundTrip := time.Duration(r.roundTrip.Load()); roundTrip != 0 {
		server = newDistant(server, roundTrip, &r.running)
	}
	l := &link{rewrite: r.rewrite.Load(), client: client, server: server}
	defer l.close()
	if !r.track(l) {
		return
	}
	defer r.forget(l)
	clientLeft := make(chan struct{})
	r.running.Go(func() {
		defer close(clientLeft)
		defer l.close()
		_, _ = io.Copy(&requests{relay: r, link: l}, client)
		if l.orphaned.Load() {
			_, _ = io.Copy(io.Discard, client)
		}
	})
	_, _ = io.Copy(&replies{link: l}, server)
	if l.orphaned.Load() {
		<-clientLeft
	}
}

func (r *Relay) track(l *link) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.closed {
		r.links[l] = struct{}{}
	}
	return !r.closed
}

func (r *Relay) forget(l *link) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.links, l)
}

func (l *link) close() {
	_ = l.client.Close()
	_ = l.server.Close()
}
