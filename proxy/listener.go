package proxy

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/mongoroute/mongoroute/internal/cluster"
	"github.com/mongoroute/mongoroute/internal/config"
	"github.com/mongoroute/mongoroute/internal/netio/transport"
)

// socket is a bound address. A reload can give it to another cluster.
type socket struct {
	bound    net.Listener
	proxy    *Proxy
	serves   atomic.Pointer[listener] // nil until it accepts
	refusals chan struct{}            // one for each client that is being told why it is refused
}

func (s *socket) close() { _ = s.bound.Close() } // it may be closed already

// listener is the clients that a socket brings to one cluster.
type listener struct {
	cluster.Listener
	*socket
	cluster *cluster.Cluster
}

func newListener(s *socket, c *cluster.Cluster) *listener {
	l := &listener{socket: s, cluster: c}
	l.Address = s.bound.Addr().String()
	l.Log = c.Log.With(zap.String("listener", l.Address))
	return l
}

// open has the socket's new clients come to this listener.
func (l *listener) open() {
	before := l.serves.Swap(l)
	if before == nil {
		l.proxy.instance.Background.Go(l.accept)
	}
	if before != l {
		l.describe()
		l.Log.Info("listening")
	}
}

func listen(p *Proxy, cfg *config.Listener) (*socket, error) {
	if cfg.Network == "unix" {
		removeStaleSocket(cfg.Addr)
	}
	var options net.ListenConfig
	if cfg.ReusePort {
		options.Control = transport.ReusePort
	}
	bound, err := options.Listen(p.instance.Ctx, cfg.Network, cfg.Addr)
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, fmt.Errorf("cannot listen on %s: the address is in use; stop what uses it, or choose another", cfg.Address)
	} else if err != nil {
		return nil, fmt.Errorf("cannot listen on %s: %w", cfg.Address, err)
	}
	return &socket{bound: bound, proxy: p, refusals: make(chan struct{}, maxRefusals)}, nil
}

// removeStaleSocket removes what a process that was killed has left at path.
func removeStaleSocket(path string) {
	if info, err := os.Lstat(path); err != nil || info.Mode().Type() != fs.ModeSocket {
		return
	}
	conn, err := net.DialTimeout("unix", path, time.Second)
	if err == nil {
		_ = conn.Close()
	} else if errors.Is(err, syscall.ECONNREFUSED) {
		_ = os.Remove(path)
	}
}

// describe tells whoever starts the proxy how applications reach this listener, and what their present URI must lose.
func (l *listener) describe() {
	v, cfg := l.cluster.View(), l.Config.Load()
	address := cmp.Or(cfg.Advertise, l.Address)
	if cfg.Network == "unix" {
		address = url.QueryEscape(address)
	} else if _, port, _ := net.SplitHostPort(address); config.IsWildcard(address) {
		host, _ := os.Hostname() // the port is still worth telling
		address = net.JoinHostPort(cmp.Or(host, "localhost"), port)
	}
	options, advice := url.Values{}, "applications can use this URI"
	if v.Config.Auth.KeepsUsers() {
		advice += ", with their own user and password if they have one"
	}
	if set := l.PresentedSet(v); set != nil {
		options.Set("replicaSet", set.Name)
	} else if v.Description.SetName != "" {
		advice += "; for those that keep replicaSet= in theirs, set --present replicaSet"
	}
	if cfg.TLS != nil {
		options.Set("tls", "true")
	} else if v.Deployment.Options.TLS.Enabled {
		advice += "; for those that keep tls=true, set --tls-certificate"
	}
	l.Log.Info(advice, zap.String("uri", strings.TrimSuffix("mongodb://"+address+"/?"+options.Encode(), "?")))
}
