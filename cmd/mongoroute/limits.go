package main

import (
	"errors"
	"math"
	"os"
	"runtime"
	"syscall"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"go.uber.org/zap"
)

// fewFiles is an open-file limit that an ordinary fleet of clients would reach.
const fewFiles = 8192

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

// spareProcessor keeps one of the runtime's processors free of event loops. A loop
// keeps its own while it waits, and whatever else is to run would wait for the runtime to take it away.
func spareProcessor(loops int) {
	if want := max(loops, 1) + 1; runtime.GOMAXPROCS(0) < want && os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(want)
	}
}

// limitMemory makes the collector work harder before the kernel would kill the
// process: at 90% of the cgroup's limit, unless GOMEMLIMIT is set.
func limitMemory(log *zap.Logger) {
	switch limit, err := memlimit.Set(); {
	case errors.Is(err, memlimit.ErrNoCgroup), errors.Is(err, memlimit.ErrCgroupsNotSupported):
	case err != nil:
		log.Info("cannot read the cgroup's memory limit: if there is one, set GOMEMLIMIT below it", zap.Error(err))
	case limit != math.MaxInt64:
		log.Info("a soft memory limit is in force", zap.Int64("bytes", limit))
	}
}
