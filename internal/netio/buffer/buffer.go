// Package buffer lends the memory that messages live in, and shares out its limit.
//
// Any goroutine may use a Pool. A Ref, and every Ref derived from it, belongs
// to one goroutine at a time.
package buffer

import (
	"math/bits"
	"runtime"
	"sync"
	"time"
)

const (
	smallest = 256
	// counted is the size from which blocks count toward the limit. Smaller
	// ones are bounded by the number of connections, and leaving them out keeps
	// a shared lock off the steady path.
	counted = 32 << 10
	// Sizes step by a quarter of a power of two, up to 64 MiB.
	classes = 4*(26-8) + 1
)

// Pool recycles blocks of memory. The zero Pool has no limit.
type Pool struct {
	uncounted [classes]sync.Pool

	mu        sync.Mutex
	limit     int64
	lent      int64                // in counted blocks, but for those on an overdraft
	overdrawn int64                // in those
	starvedAt [Tiers]time.Duration // see Needed
	spares
}

type block struct {
	bytes []byte
	pool  *Pool
	loan  *loan // given back with the block
	refs  int32
	class uint8

	mapped  bool
	idle    bool            // it was spare at the last trim
	cleanup runtime.Cleanup // unmaps a block that a stopped proxy never released
}

// Ref is a view of bytes that are either borrowed, and valid only during the
// call that passed them, or in a pooled block, and valid until Release. After
// that they may be unmapped, so that touching them faults.
type Ref struct {
	B     []byte
	block *block
}

// Borrow wraps bytes that the caller goes on owning.
func Borrow(b []byte) Ref { return Ref{B: b} }

// With returns a view of b, which must lie in the same memory as r. It shares
// r's claim: release one or the other.
func (r Ref) With(b []byte) Ref { return Ref{b, r.block} }

// Release gives up the claim. It does nothing for borrowed bytes.
func (r Ref) Release() {
	b := r.block
	if b == nil {
		return
	}
	b.refs--
	switch {
	case b.refs > 0:
	case b.refs < 0:
		panic("buffer: released twice")
	case len(b.bytes) < counted:
		b.pool.uncounted[b.class].Put(b)
	default:
		b.pool.takeBack(b)
	}
}

// Keep returns a new claim on r's bytes, copying them if they are borrowed.
func (p *Pool) Keep(r Ref) Ref {
	if r.block != nil {
		r.block.refs++
		return r
	}
	kept := p.Get(len(r.B))
	kept.B = append(kept.B, r.B...)
	return kept
}

// Get returns an empty Ref with room for size bytes, whatever the limit.
func (p *Pool) Get(size int) Ref {
	r, _ := p.Try(size, unlimited)
	return r
}

// Try is Get, unless that would take the memory in use beyond share.
func (p *Pool) Try(size int, share Share) (Ref, bool) {
	class, size := classOf(size)
	switch {
	case class >= classes:
		return Ref{B: make([]byte, 0, size)}, true
	case size < counted:
		b, _ := p.uncounted[class].Get().(*block)
		if b == nil {
			b = &block{bytes: make([]byte, size), pool: p, class: uint8(class)}
		}
		return b.claim(), true
	case p.reserve(size, share):
		return p.countedBlock(class, size).claim(), true
	}
	return Ref{}, false
}

func (b *block) claim() Ref {
	b.refs = 1
	return Ref{b.bytes[:0], b}
}

func classOf(size int) (class, rounded int) {
	if size <= smallest {
		return 0, smallest
	}
	shift := bits.Len(uint(size-1)) - 3
	steps := (size-1)>>shift + 1 // from 5 to 8
	return 4*(shift-6) + steps - 4, steps << shift
}
