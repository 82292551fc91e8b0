package sdam

import (
	"slices"
	"time"
)

const (
	rttWeight  = 0.2 // of the newest sample in the average
	rttSamples = 10  // from which the minimum is taken
)

// rttStats summarises one server's round trips.
type rttStats struct {
	average time.Duration
	recent  []time.Duration
	starts  int // counts the calls of restart, so that a sample that spans one can be dropped
}

func (r *rttStats) add(sample time.Duration) {
	if len(r.recent) == 0 {
		r.average = sample
	}
	r.average += time.Duration(rttWeight * float64(sample-r.average))
	r.recent = append(r.recent[max(0, len(r.recent)+1-rttSamples):], sample)
}

// restart makes the next sample the first. Until then the old average stands
// in, for a stream's reply or an application's handshake: zero would pass for the nearest server.
func (r *rttStats) restart() { r.recent, r.starts = nil, r.starts+1 }

// stamp fills in the fields of an outcome that no reply holds.
func (r *rttStats) stamp(s *Server, now time.Time) {
	s.LastUpdate = now
	if s.Err != nil {
		return
	}
	s.RTT = r.average
	if len(r.recent) > 1 {
		s.MinRTT = slices.Min(r.recent)
	}
}

// record takes account of an answer, and returns its stamped outcome.
func (r *rttStats) record(a checkResult, awaited bool, now time.Time) Server {
	if a.server.Err != nil {
		r.restart()
	} else if !awaited && !a.suspended {
		r.add(a.elapsed)
	}
	r.stamp(&a.server, now)
	return a.server
}
