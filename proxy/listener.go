package proxy

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/mongoroute/mongoroute/internal/config"
	"github.com/mongoroute/mongoroute/internal/transport"
)

const acceptPause = 20 * time.Millisecond

// listener is one address that clients connect to.
type listener struct {
	proxy   *Proxy
	cluster *cluster
	config  *config.Listener
	socket  net.Listener
	log     *zap.Logger
}

func listen(p *Proxy, cfg *config.Listener) (*listener, error) {
	if cfg.Network == "unix" {
		removeStaleSocket(cfg.Addr)
	}
	socket, err := new(net.ListenConfig).Listen(p.ctx, cfg.Network, cfg.Addr)
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, fmt.Errorf("cannot listen on %s: the address is in use; stop what uses it, or choose another", cfg.Address)
	} else if err != nil {
		return nil, fmt.Errorf("cannot listen on %s: %w", cfg.Address, err)
	}
	c := p.cluster(cfg.Cluster)
	return &listener{proxy: p, cluster: c, config: cfg, socket: socket, log: c.log.With(zap.Stringer("listener", socket.Addr()))}, nil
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

func (l *listener) accept() {
	l.log.Info("listening")
	for turn := 0; ; turn++ {
		conn, err := l.socket.Accept()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			l.log.Warn("cannot accept a client", zap.Error(err))
			time.Sleep(acceptPause)
		default:
			l.enroll(conn, l.cluster.routers[turn%len(l.cluster.routers)])
		}
	}
}

func (l *listener) enroll(conn net.Conn, rt *router) {
	var peer netip.AddrPort
	if tcp, ok := conn.RemoteAddr().(*net.TCPAddr); ok {
		peer = tcp.AddrPort()
	}
	err := rt.loop.Enroll(transport.Socket{Conn: conn}, func(c transport.Conn) transport.Handler {
		return newClient(c, rt, l, peer)
	})
	if err != nil {
		l.log.Warn("cannot take on a client", zap.Error(err))
	}
}
