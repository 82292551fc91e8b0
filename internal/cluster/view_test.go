package cluster

import (
	"testing"

	"github.com/mongoroute/mongoroute/sdam"
)

func TestTheProxyAdvertisesTheLowestLimitsThatItsMembersLastHad(t *testing.T) {
	at := func(version int, s sdam.Server) sdam.Server {
		s.MaxWireVersion = version
		return s
	}
	a := at(21, primary("a:1", 1))
	for name, test := range map[string]struct {
		then []sdam.Server // after b:1 has had 13
		want int
	}{
		"the oldest is down":     {[]sdam.Server{a, unknown("b:1")}, 13},
		"all are down":           {[]sdam.Server{unknown("a:1"), unknown("b:1")}, 13},
		"the oldest is upgraded": {[]sdam.Server{a, at(17, secondary("b:1"))}, 17},
		"an arbiter is older":    {[]sdam.Server{a, at(13, secondary("b:1")), {Address: "c:1", Type: sdam.RSArbiter, MaxWireVersion: 8}}, 13},
	} {
		scenario(t, name, setURI, func(r *rig) {
			r.discover(a, at(13, secondary("b:1")), at(21, secondary("c:1")))
			before := r.View().Version
			r.discover(test.then...)
			v := r.View()
			if got, announced := v.AdvertisedLimits.MaxWireVersion, v.Version != before; got != test.want || announced != (test.want != 13) {
				r.Errorf("the wire version is %d; drivers are told of a change: %v", got, announced)
			}
		})
	}
}
