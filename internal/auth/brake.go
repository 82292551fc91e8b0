package auth

import (
	"hash/maphash"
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

// source is an address with one user, or with all.
type source struct {
	address netip.Addr
	user    uint64 // a hash, so that long names cost no more; 0 for all
}

var nameSeed = maphash.MakeSeed()

type record struct {
	failures int
	last     time.Duration
	// void, unless 0, is when a success is made known, and so wipes the record.
	void time.Duration
}

// Delay records a login's result, and returns how long to keep it from the client.
// A success waits too if that user has been failing from that address:
// otherwise a guesser would only need to see that no answer came at once.
func (b *Brake) Delay(address netip.Addr, name Name, failed bool, now time.Duration) time.Duration {
	b.mu.Lock()
	defer b.mu.Unlock()
	s := source{address, maphash.Comparable(nameSeed, name)}
	if void := b.records[s].void; void != 0 && now >= void {
		delete(b.records, s)
	}
	if failed {
		return delayAfter(max(b.fail(s, now), b.fail(source{address: address}, now)))
	}
	r := b.records[s]
	delay := delayAfter(r.failures)
	if delay == 0 {
		delete(b.records, s)
	} else if r.void == 0 {
		r.void = now + delay
		b.records[s] = r
	}
	return delay
}

func delayAfter(failures int) time.Duration {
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
	b.records[s] = record{r.failures + 1, now, r.void}
	return r.failures
}

// Forget drops the records of those who have not failed for a while.
func (b *Brake) Forget(now time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	maps.DeleteFunc(b.records, func(_ source, r record) bool { return now-r.last >= forgetAfter })
}
