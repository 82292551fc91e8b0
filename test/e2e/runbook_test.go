package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readpref"

	"github.com/mongoroute/mongoroute/test/mongotest"
)

// runbook runs the commands that docs/runbook.md gives, on two instances.
type runbook struct {
	t     *testing.T
	first *app
	text  string
}

// run takes a line of the manual, in which it replaces the given words.
func (r *runbook) run(line string, replacements ...string) string {
	r.t.Helper()
	if !strings.Contains(r.text, "    mongoroute "+line+"\n") {
		r.t.Fatalf("the runbook does not have this: %s", line)
	}
	return r.first.do(strings.Fields(strings.NewReplacer(replacements...).Replace(line))...)
}

// byChangeStream returns a workload whose every write must reach its change stream once.
func byChangeStream() workload {
	var streams sync.Map // by collection
	return func(ctx context.Context, c *mongo.Collection) error {
		known, _ := streams.Load(c.Name())
		stream, open := known.(*mongo.ChangeStream)
		if !open {
			var err error
			if stream, err = c.Clone(options.Collection().SetReadPreference(readpref.SecondaryPreferred())).Watch(ctx, bson.A{doc("$match", doc("operationType", "update"))}); err != nil {
				return err
			}
			streams.Store(c.Name(), stream)
		}
		if err := byUpdateOne(ctx, c); err != nil {
			return err
		}
		for id := range int64(loadDocuments) {
			if !stream.Next(ctx) || stream.Current.Lookup("documentKey", "_id").AsInt64() != id {
				return errors.Join(fmt.Errorf("the event for document %d is %s", id, stream.Current), stream.Err())
			}
		}
		return nil
	}
}

// bySlowCursor has a cursor open on some secondary most of the time.
func bySlowCursor(ctx context.Context, c *mongo.Collection) error {
	cursor, err := c.Clone(options.Collection().SetReadPreference(readpref.SecondaryPreferred())).Find(ctx, doc(), options.Find().SetBatchSize(1))
	if err != nil {
		return err
	}
	for cursor.Next(ctx) {
		time.Sleep(100 * time.Millisecond)
	}
	return errors.Join(cursor.Err(), byUpdateMany(ctx, c))
}

func TestTheRunbookCausesNoError(t *testing.T) {
	t.Parallel()
	authority, err := mongotest.NewAuthority(t.TempDir())
	must(t, err)
	set := failoverSet{mongotest.Use(t, mongotest.StartReplicaSet, mongotest.ReplicaSetOptions{Options: secureOptions(authority), ElectionTimeout: 10 * time.Minute, Unchained: true})}
	d := &secureDeployment{authority: authority, admin: set.primary(t), members: 3}
	must(t, d.addLookupAccount(t.Context(), set.URI()))
	must(t, d.admin.Admin(t.Context(), doc("grantPrivilegesToRole", "mongorouteLookup", "privileges",
		bson.A{doc("resource", doc("cluster", true), "actions", bson.A{"replSetStateChange"})})))
	admins := []string{reserveAddress(t), reserveAddress(t)}
	first := d.startProxy(t, proxyOptions{adminAddress: admins[0], peers: strings.Join(admins, ", "), query: longTimeouts})
	second := first.peerAt(admins[1])
	manual, err := os.ReadFile("../../docs/runbook.md")
	must(t, err)
	r := &runbook{t: t, first: first.app, text: string(manual)}

	u := first.user("shop", "readWrite")
	workloads := withChangeStream()
	workloads["slowCursor"] = bySlowCursor
	var loads []*checkedLoad
	for i, address := range []string{first.address(), second.proxy.Address} {
		db := connectLoad(t, first.uriFor(u, address)+"&retryWrites=false&retryReads=false", first.db)
		own := map[string]workload{}
		for name, work := range workloads {
			own[fmt.Sprint(name, i)] = work
		}
		loads = append(loads, first.loadOf(1, db, own))
	}
	advance := func() {
		for _, l := range loads {
			l.advance()
		}
	}
	restart := func(m *mongotest.Server) {
		must(t, m.Stop())
		advance()
		for _, l := range loads {
			defer l.load.Rest()()
		}
		must(t, m.Start(t.Context()))
		set.settle(t)
	}

	old := set.primary(t)
	for _, m := range append(set.others(old), old) {
		if m == old {
			r.run("switchover --freeze 10m")
		}
		r.run("exclude db2:27017 --timeout 10m", "db2:27017", m.Address)
		restart(m)
		r.run("include db2:27017", "db2:27017", m.Address)
		advance()
	}

	d.admin = set.primary(t)
	newer := u.with("newer")
	first.manage("updateUser", u.name, "pwd", newer.password)
	for _, address := range []string{first.address(), second.proxy.Address} {
		await(t, "the new password", func() bool { return secureOK(newer.logIn(first.dialFrom("127.0.0.1", address))) })
	}
	advance()

	for _, a := range []*app{first.app, second} {
		a.options.cluster = "rules: [{name: noisy, match: {user: shop}, maxConcurrent: 2}]"
		must(t, a.proxy.WriteConfig(a.configText()))
	}
	r.run("reload")
	for _, l := range loads {
		l.check()
	}
}
