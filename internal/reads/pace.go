package reads

import (
	"cmp"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/mongoroute/mongoroute/sdam"
)

const (
	// leastShare keeps a slow member's reads coming, which is how its recovery shows.
	leastShare = 0.1
	// A member is slow once it takes twice as long as another, and this much more.
	slack = time.Millisecond
	// forgetAfter is how long a member's typical time stands with no read. It must outlast a slow read.
	forgetAfter = 10 * time.Second
)

// Pace is how much of the reads a member is fit for. The zero value is all.
type Pace struct {
	typical   time.Duration // follows the median of its reads' times, which a few long ones do not move
	sampledAt time.Duration
	warmth    float64 // 0 unless it is warming up

	process bson.ObjectID
	cold    bool // it has been out of service
	started time.Duration
}

// Sample takes the time of a read that another member could have served.
func (p *Pace) Sample(took, now time.Duration) {
	p.sampledAt = now
	if took > p.typical {
		p.typical += p.typical/8 + 10*time.Microsecond
	} else {
		p.typical -= p.typical / 8
	}
}

// Join marks a member that is new to the deployment.
func (p *Pace) Join() { p.cold = true }

// Observe follows the member's descriptions. One that is back with the same process has kept its cache.
func (p *Pace) Observe(s *sdam.Server, now time.Duration) {
	if !s.Type.DataBearing() {
		p.cold = p.cold || s.Err != nil || s.Type.Known()
		return
	}
	var process bson.ObjectID // stays zero before MongoDB 4.4
	if s.TopologyVersion != nil {
		process = s.TopologyVersion.ProcessID
	}
	if p.process.IsZero() && p.cold || !p.process.IsZero() && process != p.process {
		p.started, p.warmth = now, leastShare
	}
	p.process, p.cold = process, false
}

// Tick is called every so often.
func (p *Pace) Tick(now, warmUp time.Duration) {
	if now-p.sampledAt >= forgetAfter {
		p.typical -= p.typical / 8
	}
	if now-p.started >= warmUp {
		p.warmth = 0
	} else if p.warmth != 0 {
		p.warmth = max(float64(now-p.started)/float64(warmUp), leastShare)
	}
}

// Keeps returns the part of its reads that the member should not leave to a rival. From 1 up, that is all.
func (p *Pace) Keeps(rival *Pace) float64 {
	share := cmp.Or(p.warmth, 1) / cmp.Or(rival.warmth, 1)
	if fair := 2*rival.typical + slack; p.typical > fair {
		share *= float64(fair) / float64(p.typical)
	}
	return max(share, leastShare)
}
