// Package logqueue stands between a logger and its destination, so that nobody
// who logs ever waits for it. Any goroutine may use it.
//
// It wraps a zap core rather than a writer, since a program that embeds the proxy
// brings a finished logger. zap's own buffered writer blocks when it is full.
package logqueue

import (
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

const (
	// Capacity is how many lines may wait. Later ones are dropped.
	Capacity = 4096
	// FlushTime is the longest wait for the lines that are left at an exit.
	FlushTime = time.Second
	// noticeInterval spaces the notices of a log that flows but does not keep up.
	noticeInterval = time.Second
)

// Queue holds the lines that are still to be written, and a goroutine while there are any.
type Queue struct {
	out     zapcore.Core
	dropped atomic.Uint64

	mu      sync.Mutex
	lines   []line
	emptied chan struct{} // nil unless the goroutine runs; it closes this at its end

	// These belong to that goroutine.
	failed     failure
	reported   uint64 // of dropped
	reportedAt time.Time
}

// line is an entry that its destination has agreed to take.
type line struct {
	entry  *zapcore.CheckedEntry
	fields []zap.Field
}

// Wrap returns a logger that writes what log would, through a queue. One that has a queue keeps it.
func Wrap(log *zap.Logger) (*zap.Logger, *Queue) {
	if c, wrapped := log.Core().(core); wrapped {
		return log, c.queue
	}
	q := &Queue{out: log.Core()}
	return log.WithOptions(zap.WrapCore(func(out zapcore.Core) zapcore.Core { return core{out, q} })), q
}

// Dropped counts the lines that found the queue full, or whose write failed.
func (q *Queue) Dropped() uint64 { return q.dropped.Load() }

// Flush waits until the queue is empty, for FlushTime at most.
func (q *Queue) Flush() {
	q.mu.Lock()
	emptied := q.emptied
	q.mu.Unlock()
	if emptied == nil {
		return
	}
	select {
	case <-emptied:
	case <-time.After(FlushTime):
	}
}

func (q *Queue) add(l line) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.lines) >= Capacity {
		q.dropped.Add(1)
		return
	}
	q.lines = append(q.lines, l)
	if q.emptied == nil {
		q.emptied = make(chan struct{})
		go q.drain()
	}
}

func (q *Queue) drain() {
	for l, left := q.next(); l.entry != nil; l, left = q.next() {
		if !q.write(l) {
			q.dropped.Add(1)
		} else if q.Dropped() > q.reported && (left == 0 || time.Since(q.reportedAt) >= noticeInterval) {
			q.reportDropped()
		}
	}
}

// next takes the oldest line, and counts those behind it. If there is none, the goroutine must end.
func (q *Queue) next() (l line, left int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.lines) == 0 {
		close(q.emptied)
		q.lines, q.emptied = nil, nil
		return l, 0
	}
	l, q.lines[0], q.lines = q.lines[0], line{}, q.lines[1:]
	return l, len(q.lines)
}

// reportDropped logs an error, so that no level hides the gap.
func (q *Queue) reportDropped() {
	dropped := q.Dropped()
	q.reportedAt = time.Now()
	entry := q.out.Check(zapcore.Entry{Level: zap.ErrorLevel, Time: q.reportedAt, Message: "log lines were dropped, because the log did not take them"}, nil)
	if entry != nil && q.write(line{entry, []zap.Field{zap.Uint64("lines", dropped-q.reported)}}) {
		q.reported = dropped
	}
}

func (q *Queue) write(l line) (written bool) {
	q.failed, l.entry.ErrorOutput = false, &q.failed
	l.entry.Write(l.fields...)
	return !bool(q.failed)
}

// failure takes zap's complaint, which is the only sign that a write has failed.
type failure bool

func (f *failure) Write(complaint []byte) (int, error) {
	*f = true
	return len(complaint), nil
}

func (*failure) Sync() error { return nil }
