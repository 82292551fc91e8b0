package admin

import (
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/mongoroute/mongoroute/internal/ops/metrics"
	"github.com/mongoroute/mongoroute/internal/ops/status"
	"github.com/mongoroute/mongoroute/internal/panics"
)

// snapshotTimeout is below Prometheus's default, so that a scraper gets the cause.
const snapshotTimeout = 8 * time.Second

var errNoSnapshot = errors.New("the proxy has not given its status in time")

func (s *Server) serveHealth(w http.ResponseWriter, _ *http.Request) {
	answerProbe(w, "ok\n", s.router.Health())
}

// serveReadiness ignores the database. An election or a pause affects every instance
// at once, and a balancer would drop them all just when they are holding requests.
func (s *Server) serveReadiness(w http.ResponseWriter, _ *http.Request) {
	if s.draining.Load() {
		http.Error(w, "draining", http.StatusServiceUnavailable)
		return
	}
	answerProbe(w, "ready\n", s.router.Ready())
}

func answerProbe(w http.ResponseWriter, good string, err error) {
	if err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	_, _ = io.WriteString(w, good)
}

func serveStatus(w http.ResponseWriter, _ *http.Request, snapshot *status.Snapshot) {
	reply(w, http.StatusOK, snapshot)
}

func (s *Server) serveMetrics(w http.ResponseWriter, r *http.Request, snapshot *status.Snapshot) {
	metrics.Handler(func() *status.Snapshot { return snapshot }, s.http.ErrorLog).ServeHTTP(w, r)
}

func (s *Server) withSnapshot(serve func(http.ResponseWriter, *http.Request, *status.Snapshot)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		snapshot, err := s.snapshot(r.Context())
		if err != nil {
			refuse(w, http.StatusServiceUnavailable, err.Error())
			return
		}
		snapshot.LastReload = s.reloaded.Load()
		serve(w, r, snapshot)
	}
}

// snapshot takes one at a time, since each costs the loops a walk over their clients.
// It gives none that lacks a stuck loop: Prometheus would take the lower counters for a restart.
func (s *Server) snapshot(ctx context.Context) (*status.Snapshot, error) {
	if err := s.router.Health(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, snapshotTimeout)
	defer cancel()
	if s.snapshots.Acquire(ctx, 1) != nil {
		return nil, errNoSnapshot
	}
	var snapshot *status.Snapshot
	var err error
	done := make(chan struct{})
	go func() { // a stuck loop may hold a lock that this needs
		defer s.snapshots.Release(1)
		defer close(done)
		defer panics.Catch(&err)
		snapshot, err = s.router.Status(), s.router.Health()
	}()
	select {
	case <-done:
		return snapshot, err
	case <-ctx.Done():
		return nil, errNoSnapshot
	}
}
