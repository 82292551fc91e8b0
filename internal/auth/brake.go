package auth

import (
	"maps"
	"net/netip"
	"sync"
	"time"
)

const (
	freeFailures = 3
	firstDelay   = 100 * time.Millisecond
	maxDelay     = 3 * time.Second
	forgetAfter  = time.Minute
	maxRecords   = 50_000
)

// Brake slows the logins of those who keep failing. The zero Brake is ready,
// and any goroutine may use it.
type Brake struct {
	mu      sync.Mutex
	records map[source]record
}

// source is an address with one user, or with the zero Name for all users.
type source struct {
	address netip.Addr
	name    Name
}

type record struct {
	failures int
	last     time.Duration
}

// Delay records a login's result, and returns how long to keep it from the client.
// A success waits too if that user has been failing from that address:
// otherwise a guesser would only need to see that no answer came at once.
func (b *Brake) Delay(address netip.Addr, name Name, failed bool, now time.Duration) time.Duration {
	b.mu.Lock()
	defer b.mu.Unlock()
	failures := b.records[source{address, name}].failures
	if failed {
		failures = max(b.fail(source{address, name}, now), b.fail(source{address: address}, now))
	} else {
		delete(b.records, source{address, name})
	}
	if failures < freeFailures {
		return 0
	}
	return min(firstDelay<<min(failures-freeFailures, 10), maxDelay)
}

// fail returns the number of failures before this one.
func (b *Brake) fail(s source, now time.Duration) int {
	r, known := b.records[s]
	if !known && len(b.records) >= maxRecords {
		return maxRecords // under such an attack, every failure is slow
	}
	if b.records == nil {
		b.records = map[source]record{}
	}
	b.records[s] = record{r.failures + 1, now}
	return r.failures
}

// Forget drops the records of those who have not failed for a while.
func (b *Brake) Forget(now time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	maps.DeleteFunc(b.records, func(_ source, r record) bool { return now-r.last >= forgetAfter })
}
