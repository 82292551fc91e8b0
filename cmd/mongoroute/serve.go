package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"sync"
	"syscall"

	"go.uber.org/zap"

	"github.com/mongoroute/mongoroute/internal/config"
	"github.com/mongoroute/mongoroute/internal/ops/admin"
	"github.com/mongoroute/mongoroute/internal/ops/logqueue"
	"github.com/mongoroute/mongoroute/internal/version"
	"github.com/mongoroute/mongoroute/proxy"
)

// service is a running proxy and what surrounds it.
type service struct {
	load  func() (*config.Config, error)
	log   *zap.Logger
	level zap.AtomicLevel
	proxy *proxy.Proxy
	admin *admin.Server // nil without an admin port

	reloading sync.Mutex // so that the file that was read last is the one in force
}

// serve runs the proxy until a signal asks it to stop.
func serve(load func() (*config.Config, error), logTo io.Writer) error {
	cfg, err := load()
	if err != nil {
		return err
	}
	// Caught before the listeners open, so that whoever sees them can signal the proxy.
	stops, hangUps := make(chan os.Signal, 2), make(chan os.Signal, 1)
	signal.Notify(stops, syscall.SIGINT, syscall.SIGTERM)
	defer signal.Stop(stops)
	signal.Notify(hangUps, syscall.SIGHUP)
	defer signal.Stop(hangUps)
	// A log reader that goes away must not take the clients' connections with it.
	signal.Ignore(syscall.SIGPIPE)

	s := &service{load: load, level: zap.NewAtomicLevelAt(levelOf(cfg.Log))}
	log, queue := logqueue.Wrap(newLogger(s.level, cfg.Log.Format, logTo))
	s.log = log
	defer queue.Flush()
	if err := s.start(cfg); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	go trimMemory(ctx)
	for {
		select {
		case <-hangUps:
			// It logs its own result, and a file that is slow to read must not delay a stop.
			go func() { _ = s.reload() }()
		case cause := <-stops:
			return s.stop(cause, stops)
		}
	}
}

func (s *service) start(cfg *config.Config) (err error) {
	s.log.Info("starting", zap.String("version", version.String()), zap.Int("pid", os.Getpid()))
	raiseFileLimit(s.log)
	limitMemory(s.log)
	spareProcessor(cfg.Loops)
	logBadRenewals(cfg, s.log)
	if cfg.Admin.Address == "" {
		s.proxy, err = proxy.Start(config.Seal(cfg), s.log)
		return err
	}
	s.admin, err = admin.Listen(cfg.Admin, cfg.SharesPorts(), s.log)
	if err != nil {
		return err
	}
	s.proxy, err = proxy.Start(config.Seal(cfg), s.log)
	if err != nil {
		s.admin.Close()
		return err
	}
	s.admin.Serve(s.proxy, s.reload)
	return nil
}

// reload may be called from any goroutine.
func (s *service) reload() error {
	s.reloading.Lock()
	defer s.reloading.Unlock()
	cfg, err := s.load()
	if err == nil {
		logBadRenewals(cfg, s.log)
		err = s.proxy.Reload(config.Seal(cfg))
	}
	if s.admin != nil {
		s.admin.NoteReload(err)
	}
	if err != nil {
		s.log.Error("the config was not reloaded, and nothing has changed", zap.Error(err))
		return err
	}
	if s.admin != nil {
		s.admin.Configure(cfg.Admin)
	}
	// Logged under the more verbose of the two levels.
	s.level.SetLevel(min(s.level.Level(), levelOf(cfg.Log)))
	s.log.Info("the config is reloaded")
	s.level.SetLevel(levelOf(cfg.Log))
	return nil
}

func (s *service) stop(cause os.Signal, stops <-chan os.Signal) error {
	if s.admin != nil {
		s.admin.Drain()
		defer s.admin.Close()
	}
	s.log.Info("shutting down; a second signal stops at once", zap.Stringer("signal", cause))
	if err := untilSignal(stops, s.proxy.Shutdown); err != nil {
		return fmt.Errorf("shutting down: %w", err)
	}
	s.log.Info("stopped")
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

func logBadRenewals(cfg *config.Config, log *zap.Logger) {
	for _, cluster := range cfg.Clusters {
		cluster.Upstream.TLS.OnBadRenewal = func(err error) {
			log.Warn("a renewed TLS file is unusable, so its last good contents stay in use", zap.String("cluster", cluster.Name), zap.Error(err))
		}
	}
}
