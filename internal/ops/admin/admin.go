// Package admin owns the admin port: its routes and their guards, the stream of
// events, the status page, and the client that the subcommands use. Handlers run
// on net/http's goroutines, and any goroutine may call a Server's methods.
package admin

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync/atomic"
	"syscall"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/semaphore"

	"github.com/mongoroute/mongoroute/internal/config"
	"github.com/mongoroute/mongoroute/internal/netio/transport"
	"github.com/mongoroute/mongoroute/internal/openfiles"
	"github.com/mongoroute/mongoroute/internal/ops/status"
	"github.com/mongoroute/mongoroute/internal/ops/switchover"
	"github.com/mongoroute/mongoroute/internal/peers"
	"github.com/mongoroute/mongoroute/sdam"
)

// Router is the proxy, as the admin port sees it.
type Router interface {
	Health() error
	Ready() error
	Status() *status.Snapshot
	Subscribe(func(cluster string, event sdam.Event)) (cancel func())
	Pause(ctx context.Context, cluster string) error
	Resume(cluster string) error
	ForceResume(cluster string) error
	Peers() peers.Sealed
	SwitchoverWith(ctx context.Context, cluster string, o switchover.Options) (status.Switchover, error)
	SwitchoverStep(ctx context.Context, cluster, step string, o switchover.Options) (switchover.Result, error)
	Exclude(ctx context.Context, cluster, member string) error
	Include(cluster, member string) error
	Requests(status.Filter) (status.Activity, error)
	SlowRequests(status.Filter) ([]status.Request, error)
	Top(cluster, by string) ([]status.TopRow, error)
	Compare(cluster string) (status.Comparisons, error)
	Legacy(cluster string) ([]status.LegacyUse, error)
	Cancel(context.Context, status.Filter) (status.Cancellation, error)
}

const (
	readTimeout = 10 * time.Second
	idleTimeout = 2 * time.Minute
	// closeTimeout is for replies that are on their way when the proxy has stopped.
	closeTimeout  = time.Second
	successorPoll = 50 * time.Millisecond
)

// Server is an admin port.
type Server struct {
	log      *zap.Logger
	socket   net.Listener
	shared   bool // another process may listen on the address too
	http     http.Server
	settings atomic.Pointer[config.Admin]
	draining atomic.Bool
	reloaded atomic.Pointer[status.Reload]

	ready     chan struct{} // closed once router and reload are set
	router    Router
	reload    func() error
	events    events
	snapshots *semaphore.Weighted

	ctx    context.Context // of every request; it ends at Close
	cancel context.CancelFunc
}

// Listen takes the address, so that a clash stops start-up before any client is
// accepted. Requests wait until Serve, but for a peer's: that may be this very process.
func Listen(settings config.Admin, reusePort bool, log *zap.Logger) (*Server, error) {
	var options net.ListenConfig
	if reusePort {
		options.Control = transport.ReusePort
	}
	socket, err := options.Listen(context.Background(), "tcp", settings.Address)
	if errors.Is(err, syscall.EADDRINUSE) {
		err = errors.New("the address is in use; stop what uses it, or choose another")
	}
	if err != nil {
		return nil, fmt.Errorf("cannot open the admin port on %s: %w", settings.Address, err)
	}
	limit := openfiles.Admin(openfiles.Limit())
	s := &Server{log: log, socket: &boundedListener{Listener: socket, limit: limit}, shared: reusePort, snapshots: semaphore.NewWeighted(1)}
	s.events.limit = min(maxStreams, limit*3/4)
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.ready = make(chan struct{})
	s.Configure(settings)
	s.listen()
	return s, nil
}

// Address is where the port is bound.
func (s *Server) Address() string { return s.socket.Addr().String() }

// Configure applies a new token and pprof setting.
func (s *Server) Configure(settings config.Admin) {
	if old := s.settings.Swap(&settings); old != nil && old.Token != settings.Token {
		s.events.dropStreams() // they were let in under the old one
	}
}

// NoteReload records how a reload has ended, whoever asked for it.
func (s *Server) NoteReload(err error) {
	s.reloaded.Store(&status.Reload{Time: time.Now(), OK: err == nil})
}

// Serve starts to answer requests. It is called once.
func (s *Server) Serve(router Router, reload func() error) {
	s.router, s.reload = router, reload
	context.AfterFunc(s.ctx, router.Subscribe(s.events.publish))
	s.servePeers()
	close(s.ready)
	s.log.Info("the admin port is open", zap.String("address", s.Address()))
}

func (s *Server) listen() {
	s.http.ErrorLog = zap.NewStdLog(s.log)
	s.http.Handler = s.handler()
	s.http.BaseContext = func(net.Listener) context.Context { return s.ctx }
	s.http.ConnContext = withConn
	s.http.ReadTimeout, s.http.IdleTimeout, s.http.MaxHeaderBytes = readTimeout, idleTimeout, 64<<10
	go func() {
		if err := s.http.Serve(s.socket); !errors.Is(err, http.ErrServerClosed) && !errors.Is(err, net.ErrClosed) {
			s.log.Error("the admin port has failed", zap.Error(err))
		}
	}()
}

// Drain makes /readyz fail from now on.
func (s *Server) Drain() {
	if !s.draining.Swap(true) && s.shared {
		go s.yieldToSuccessor()
	}
}

// yieldToSuccessor leaves a shared address to another process once that is ready.
// Otherwise half of a balancer's checks would fail although the address is served.
// This process now answers 503, so a 200 from the address is the other's.
func (s *Server) yieldToSuccessor() {
	for self := NewClient(s.Address(), ""); !self.ready(s.ctx); {
		select {
		case <-time.After(successorPoll):
		case <-s.ctx.Done():
			return
		}
	}
	_ = s.socket.Close()
	s.http.SetKeepAlivesEnabled(false)
	s.log.Info("another process has taken over the admin port")
}

// Close ends the streams and closes the port.
func (s *Server) Close() {
	s.cancel()
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	if s.http.Shutdown(ctx) != nil {
		_ = s.http.Close()
	}
	_ = s.socket.Close() // in case Serve was never called
}
