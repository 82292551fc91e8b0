package main

import (
	"context"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	trimInterval = time.Second
	// Forwarding allocates nothing, so a busy proxy is as quiet as an idle one.
	quietBytes = 128 << 10
	minTrim    = 512 << 10
)

// trimmer says when the garbage of a burst, such as of new clients, is worth giving back.
type trimmer struct{ seen, trimmed uint64 }

// due takes the bytes allocated since the start, and those that the last collection found live.
func (t *trimmer) due(allocated, live uint64) bool {
	quiet := allocated-t.seen < quietBytes
	t.seen = allocated
	if !quiet || allocated-t.trimmed < max(minTrim, live/4) {
		return false
	}
	t.trimmed = allocated
	return true
}

// trimMemory returns garbage to the system once a burst has passed. The collector
// would keep it for as long as nothing more is allocated, which here is the rule.
func trimMemory(ctx context.Context) {
	var t trimmer
	samples := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}, {Name: "/gc/heap/live:bytes"}}
	for ticks := time.Tick(trimInterval); ; {
		select {
		case <-ticks:
		case <-ctx.Done():
			return
		}
		metrics.Read(samples)
		if t.due(samples[0].Value.Uint64(), samples[1].Value.Uint64()) {
			debug.FreeOSMemory()
		}
	}
}
