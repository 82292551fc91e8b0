package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"go.uber.org/zap"

	"github.com/mongoroute/mongoroute/internal/config"
	"github.com/mongoroute/mongoroute/internal/version"
	"github.com/mongoroute/mongoroute/proxy"
)

// fewFiles is an open-file limit that an ordinary fleet of clients would reach.
const fewFiles = 8192

// serve runs the proxy until a signal asks it to stop.
func serve(cfg *config.Config, log *zap.Logger) error {
	// Caught before the listeners open, so that whoever sees them can stop the proxy cleanly.
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	defer signal.Stop(signals)
	// A log reader that goes away must not take the clients' connections with it.
	signal.Ignore(syscall.SIGPIPE)

	log.Info("starting", zap.String("version", version.String()), zap.Int("pid", os.Getpid()))
	raiseFileLimit(log)
	logBadRenewals(cfg, log)
	p, err := proxy.Start(cfg, log)
	if err != nil {
		return err
	}
	log.Info("shutting down; a second signal stops at once", zap.Stringer("signal", <-signals))
	if err := untilSignal(signals, p.Shutdown); err != nil {
		return fmt.Errorf("shutting down: %w", err)
	}
	log.Info("stopped")
	return nil
}

// untilSignal runs work with a context that the next signal cancels.
func untilSignal(signals <-chan os.Signal, work func(context.Context) error) error {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	go func() {
		select {
		case <-signals:
			cancel()
		case <-ctx.Done():
		}
	}()
	return work(ctx)
}

// raiseFileLimit lifts the soft limit to the hard one, since each client is a
// descriptor. Where the system refuses that, as macOS does, Go's runtime has
// already raised it as far as it goes.
func raiseFileLimit(log *zap.Logger) {
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		log.Warn("cannot read the open-file limit", zap.Error(err))
		return
	}
	if raised := (syscall.Rlimit{Cur: limit.Max, Max: limit.Max}); syscall.Setrlimit(syscall.RLIMIT_NOFILE, &raised) == nil {
		limit = raised
	}
	if limit.Cur < fewFiles {
		log.Warn("the open-file limit is low, and each connection takes one: raise it with ulimit -n or LimitNOFILE", zap.Uint64("limit", limit.Cur))
	}
}

func logBadRenewals(cfg *config.Config, log *zap.Logger) {
	for _, cluster := range cfg.Clusters {
		cluster.Upstream.TLS.OnBadRenewal = func(err error) {
			log.Warn("a renewed TLS file is unusable, so its last good contents stay in use", zap.String("cluster", cluster.Name), zap.Error(err))
		}
	}
}
