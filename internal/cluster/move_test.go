package cluster

import (
	"testing"

	"github.com/mongoroute/mongoroute/internal/config"
	"github.com/mongoroute/mongoroute/internal/config/uri"
	"github.com/mongoroute/mongoroute/sdam"
)

func TestANewURILeadsToTheSameClusterOnlyIfItNamesAServingMember(t *testing.T) {
	now := replicaSet(primary("a:1", 1), unknown("b:1"), sdam.Server{Address: "c:1", Type: sdam.RSArbiter})
	for name, test := range map[string]struct {
		set, seed string
		want      bool
	}{
		"a serving member":            {"rs", "a:1", true},
		"the same with no set's name": {"", "a:1", true},
		"the same in another set":     {"other", "a:1", false},
		"a member that is down":       {"rs", "b:1", false},
		"an arbiter":                  {"rs", "c:1", false},
		"a stranger of the same name": {"rs", "x:1", false},
	} {
		if got := overlap(now, &sdam.Description{SetName: test.set, Servers: []sdam.Server{unknown(test.seed)}}); got != test.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestANewAccountChangesTheClientsUserOnlyWhereTheyShareIt(t *testing.T) {
	account := uri.Options{Username: "u", AuthSource: "admin", Password: "old"}
	for name, test := range map[string]struct {
		mode    string
		was, is uri.Options
		want    bool
	}{
		"a new password":                 {config.AuthShared, account, uri.Options{Username: "u", AuthSource: "admin", Password: "new"}, false},
		"a new name":                     {config.AuthShared, account, uri.Options{Username: "v", AuthSource: "admin"}, true},
		"a new database":                 {config.AuthShared, account, uri.Options{Username: "u", AuthSource: "shop"}, true},
		"a certificate may name another": {config.AuthShared, uri.Options{AuthSource: "$external"}, uri.Options{AuthSource: "$external"}, true},
		"clients have their own":         {config.AuthLookup, account, uri.Options{Username: "v", AuthSource: "admin"}, false},
	} {
		now := &View{Config: &config.Cluster{Auth: config.Auth{Mode: test.mode}}, Deployment: &Deployment{Options: &test.was}}
		if got := changesUser(now, &Deployment{Options: &test.is}); got != test.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestAMoveCarriesOverOnlyWhatStillHolds(t *testing.T) {
	const settings = `auth: {mode: shared}, uri: "mongodb://u:pw@a:1/?replicaSet=rs"`
	for name, test := range map[string]struct {
		user, server  string
		stale         bool // the old deployment refuses its only primary
		memory, clock bool // are kept
	}{
		"the same servers and user":     {user: "u", server: "b:1", memory: true, clock: true},
		"another user has no sessions":  {user: "v", server: "b:1", clock: true},
		"other servers have no history": {user: "u", server: "x:1"},
		"nor has a set that is rebuilt": {user: "u", server: "b:1", stale: true},
	} {
		scenario(t, name, settings, func(r *rig) {
			old := r.View().Deployment
			old.beginHistory(r.View()) // as if it had replaced another
			if test.stale {
				r.discover(sdam.Server{Address: "a:1", Err: sdam.ErrStalePrimary}, secondary("b:1"))
			}
			options, servers := *old.Options, newFakeServers(replicaSet(secondary(test.server)))
			options.Username = test.user
			next := r.NewDeployment(&options, servers, servers)
			Moves{r.Cluster: next}.Start()
			Moves{r.Cluster: next}.Inherit()
			if next.SameServers(old) != test.memory {
				r.Errorf("the memory is kept: %v", next.SameServers(old))
			}
			if next.Clock == nil || next.FormerStreams == nil || (next.Clock == old.Clock) != test.clock || (next.FormerStreams == old.FormerStreams) != test.clock {
				r.Errorf("the clock was %p and is %p; the former streams were %p and are %p", old.Clock, next.Clock, old.FormerStreams, next.FormerStreams)
			}
		})
	}
}
