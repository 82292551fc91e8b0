package session

import (
	"maps"
	"sync"
)

const stripes = 64

// table is a map that loops seldom wait for.
type table[K comparable, V any] struct {
	hash    func(K) uint64
	stripes [stripes]stripe[K, V]
}

type stripe[K comparable, V any] struct {
	sync.Mutex
	entries map[K]*V
	_       [48]byte // a cache line for each lock
}

func (t *table[K, V]) lock(key K) *stripe[K, V] {
	s := &t.stripes[t.hash(key)*0x9e3779b97f4a7c15>>58]
	s.Lock()
	return s
}

func (t *table[K, V]) get(key K) *V {
	s := t.lock(key)
	defer s.Unlock()
	return s.entries[key]
}

// update stores and returns what change makes of the value for key. nil stands for none.
func (t *table[K, V]) update(key K, change func(*V) *V) *V {
	s := t.lock(key)
	defer s.Unlock()
	value := change(s.entries[key])
	s.put(key, value)
	return value
}

// put is called under the stripe's lock.
func (s *stripe[K, V]) put(key K, value *V) {
	switch {
	case value == nil:
		delete(s.entries, key)
	case s.entries == nil:
		s.entries = map[K]*V{key: value}
	default:
		s.entries[key] = value
	}
}

// all yields every entry, under its stripe's lock.
func (t *table[K, V]) all(yield func(K, *V) bool) {
	for i := range t.stripes {
		if !t.stripes[i].all(yield) {
			return
		}
	}
}

func (s *stripe[K, V]) all(yield func(K, *V) bool) bool {
	s.Lock()
	defer s.Unlock()
	for key, value := range s.entries {
		if !yield(key, value) {
			return false
		}
	}
	return true
}

func (s *stripe[K, V]) drop(expired func(*V) bool) {
	s.Lock()
	defer s.Unlock()
	before := len(s.entries)
	maps.DeleteFunc(s.entries, func(_ K, value *V) bool { return expired(value) })
	if before > 0 && len(s.entries) == 0 {
		s.entries = nil // a map never shrinks
	}
}
