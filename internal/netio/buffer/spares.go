package buffer

import (
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// Counted blocks are mapped outside Go's heap. In it they would stay until two
// collections had passed, which forwarding never causes, and garbage as large as
// they are could pile up beside them.

const (
	// A spare block is unmapped after one to two of these with no use.
	trimInterval = 3 * time.Second
	// maxMappings leaves most of Linux's 65,530 to the runtime. Further blocks come from the heap.
	maxMappings = 16_000
)

var mappings atomic.Int64

// spares are counted blocks that wait to be lent again, since new pages are slow
// to touch. Together with those that are lent, they stay within the limit.
type spares struct {
	byClass    [classes][]*block // the longest unused first
	spareBytes int64
	trimming   bool // a trim is due
}

// countedBlock returns a block whose size has been counted already.
func (p *Pool) countedBlock(class, size int) *block {
	p.mu.Lock()
	b := p.takeSpare(class)
	excess := p.takeExcess()
	p.mu.Unlock()
	discard(excess)
	if b == nil {
		b = &block{pool: p, class: uint8(class)}
		b.allocate(size)
	}
	return b
}

func (p *Pool) takeBack(b *block) {
	p.mu.Lock()
	p.repay(b)
	b.idle = false
	p.byClass[b.class] = append(p.byClass[b.class], b)
	p.spareBytes += int64(len(b.bytes))
	excess := p.takeExcess()
	p.scheduleTrim()
	p.mu.Unlock()
	discard(excess)
}

func (s *spares) takeSpare(class int) *block {
	last := len(s.byClass[class]) - 1
	if last < 0 {
		return nil
	}
	b := s.byClass[class][last]
	s.byClass[class] = slices.Delete(s.byClass[class], last, last+1)
	s.spareBytes -= int64(len(b.bytes))
	return b
}

// takeExcess takes the spares that the limit has no room for, the largest first.
func (p *Pool) takeExcess() (excess []*block) {
	for class := classes - 1; p.spareBytes > 0 && !p.within(p.lent+p.overdrawn+p.spareBytes, All); {
		if b := p.takeSpare(class); b != nil {
			excess = append(excess, b)
		} else {
			class--
		}
	}
	return excess
}

func (p *Pool) scheduleTrim() {
	if !p.trimming && p.spareBytes > 0 {
		p.trimming = true
		time.AfterFunc(trimInterval, p.trim)
	}
}

// trim gives back the spares that have not been lent since the last trim.
func (p *Pool) trim() {
	var unused []*block
	p.mu.Lock()
	for class, blocks := range p.byClass {
		p.byClass[class] = slices.DeleteFunc(blocks, func(b *block) bool {
			if !b.idle {
				b.idle = true
				return false
			}
			unused = append(unused, b)
			p.spareBytes -= int64(len(b.bytes))
			return true
		})
	}
	p.trimming = false
	p.scheduleTrim()
	p.mu.Unlock()
	discard(unused)
}

func (b *block) allocate(size int) {
	if mappings.Load() < maxMappings {
		b.bytes, _ = unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE) // nil if it fails
	}
	b.mapped = b.bytes != nil
	if !b.mapped {
		b.bytes = make([]byte, size)
		return
	}
	mappings.Add(1)
	b.cleanup = runtime.AddCleanup(b, unmap, b.bytes)
}

func discard(blocks []*block) {
	for _, b := range blocks {
		if b.mapped {
			b.cleanup.Stop()
			unmap(b.bytes)
			runtime.KeepAlive(b) // or Stop might come too late
		}
	}
}

func unmap(bytes []byte) {
	_ = unix.Munmap(bytes) // it fails only for what Mmap did not return
	mappings.Add(-1)
}
