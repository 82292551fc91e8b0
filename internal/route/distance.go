package route

import (
	"time"

	"github.com/mongoroute/mongoroute/sdam"
)

// openingRoundTrips covers TCP, TLS, hello and a login.
const openingRoundTrips = 8

// OpeningTime is what a new connection to a server spends on the wire before it can take a request.
func OpeningTime(s *sdam.Server) time.Duration { return openingRoundTrips * s.RTT }
