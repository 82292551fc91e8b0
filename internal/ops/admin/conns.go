package admin

import (
	"context"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"
)

// writeTimeout ends a connection whose peer takes none of its reply.
const writeTimeout = 30 * time.Second

// boundedListener keeps the admin port within its share of the descriptors. At the
// bound it closes the connection that has gone longest without a request that needs
// the token. Waiting instead would let silent peers keep out a probe.
type boundedListener struct {
	net.Listener
	limit int

	mu    sync.Mutex
	conns []*conn // the longest unused first
}

type conn struct {
	net.Conn
	listener *boundedListener
	inUse    bool // guarded by listener.mu
}

func (l *boundedListener) Accept() (net.Conn, error) {
	raw, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	c := &conn{Conn: raw, listener: l}
	if surplus := l.add(c); surplus != nil {
		_ = surplus.Close()
	}
	return c, nil
}

// add returns the connection that must go, if any. That is c if all others are in use.
func (l *boundedListener) add(c *conn) (surplus *conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.conns = append(l.conns, c)
	if len(l.conns) <= l.limit {
		return nil
	}
	return l.conns[slices.IndexFunc(l.conns, func(c *conn) bool { return !c.inUse })]
}

// remove needs the lock held.
func (l *boundedListener) remove(c *conn) (found bool) {
	before := len(l.conns)
	l.conns = slices.DeleteFunc(l.conns, func(other *conn) bool { return other == c })
	return len(l.conns) < before
}

func (c *conn) setInUse(inUse bool) {
	l := c.listener
	l.mu.Lock()
	defer l.mu.Unlock()
	c.inUse = inUse
	if l.remove(c) {
		l.conns = append(l.conns, c)
	}
}

func (c *conn) Write(b []byte) (int, error) {
	_ = c.SetWriteDeadline(time.Now().Add(writeTimeout))
	return c.Conn.Write(b)
}

func (c *conn) Close() error {
	c.listener.mu.Lock()
	c.listener.remove(c)
	c.listener.mu.Unlock()
	return c.Conn.Close()
}

type connKey struct{}

func withConn(ctx context.Context, c net.Conn) context.Context {
	return context.WithValue(ctx, connKey{}, c)
}

func connOf(r *http.Request) *conn { return r.Context().Value(connKey{}).(*conn) }

// keepingConn keeps a request's connection from being closed for another.
func keepingConn(next http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		c := connOf(r)
		c.setInUse(true)
		defer c.setInUse(false)
		next.ServeHTTP(w, r)
	}
}
