package cluster

import (
	"testing"

	"github.com/mongoroute/mongoroute/internal/config/uri"
	"github.com/mongoroute/mongoroute/sdam"
)

func TestTheProxyIsAStandaloneOnlyForOneAndNeverAfterBeingAMongos(t *testing.T) {
	one, two, named := uri.Options{Hosts: []string{"a:1"}}, uri.Options{Hosts: []string{"a:1", "b:1"}}, uri.Options{Hosts: []string{"a:1"}, ReplicaSet: "rs"}
	var silent sdam.ServerType
	for name, test := range map[string]struct {
		before  Identity
		options uri.Options
		found   sdam.ServerType
		want    Identity
	}{
		"one seed has yet to answer":   {Undecided, one, silent, Undecided},
		"it is a standalone":           {Undecided, one, sdam.Standalone, Standalone},
		"it is a member":               {Undecided, one, sdam.RSSecondary, Mongos},
		"it is a mongos":               {Undecided, one, sdam.Mongos, Mongos},
		"the URI names a set":          {Undecided, named, silent, Mongos},
		"the URI has two seeds":        {Undecided, two, silent, Mongos},
		"the standalone is down":       {Standalone, one, silent, Standalone},
		"the standalone becomes a set": {Standalone, one, sdam.RSPrimary, Mongos},
		"the set becomes a standalone": {Mongos, one, sdam.Standalone, Mongos},
	} {
		if got := identityOf(test.before, &test.options, &sdam.Description{Servers: []sdam.Server{{Address: "a:1", Type: test.found}}}); got != test.want {
			t.Errorf("%s: got %v, and not %v", name, got, test.want)
		}
	}
}
