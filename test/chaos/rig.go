package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/mongoroute/mongoroute/internal/ops/admin"
	"github.com/mongoroute/mongoroute/test/mongotest"
)

const (
	database = "chaos"
	password = "chaos-password"
	cluster  = "main"

	// transactionLifetime, in seconds, is short, so that the locks of a transaction that has lost its client do not stop the run for long.
	transactionLifetime = 5
)

// users have the same rights, and pools and sessions of their own.
var users = []string{"first", "second"}

// rig is: drivers, a round-robin balancer, two instances, a relay for each member, the replica set.
// The members reach each other directly, so a relay's delay and faults hit only the proxies.
type rig struct {
	settings
	dir       string
	authority *mongotest.Authority
	own       mongotest.Certificate
	set       *mongotest.ReplicaSet
	relays    map[*mongotest.Server]*mongotest.Relay
	instances [2]*instance
	// The reads through readFront go to secondaries, and must not be stale.
	front, readFront *mongotest.Relay
	poolSize         int
	opened           []io.Closer

	mergedReads, mergedInserts uint64 // the most that an instance has counted
}

// instance is a proxy, which its peer reaches through a relay.
type instance struct {
	*mongotest.Proxy
	readPort, adminPort *mongotest.Port
	peerRelay           *mongotest.Relay
	admin               *admin.Client
}

func startRig(ctx context.Context, s settings) (*rig, error) {
	dir, err := os.MkdirTemp("", "mongoroute-chaos")
	if err != nil {
		return nil, err
	}
	r := &rig{settings: s, dir: dir, relays: map[*mongotest.Server]*mongotest.Relay{}, poolSize: 20}
	if err = r.startSet(ctx); err == nil {
		err = r.startProxies(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, r.close(false))
	}
	return r, nil
}

func (r *rig) startSet(ctx context.Context) (err error) {
	if r.authority, err = mongotest.NewAuthority(r.dir); err != nil {
		return err
	}
	options := mongotest.Options{
		Security:   mongotest.Security{Login: true, TLS: r.authority},
		Parameters: map[string]string{"transactionLifetimeLimitSeconds": fmt.Sprint(transactionLifetime)},
	}
	if r.set, err = mongotest.StartReplicaSet(ctx, mongotest.ReplicaSetOptions{Options: options}); err != nil {
		return err
	}
	r.opened = append(r.opened, r.set)
	for _, member := range r.set.Members() {
		if r.relays[member], err = mongotest.StartRelay(ctx, member.Address); err != nil {
			return err
		}
		r.relays[member].SetRoundTrip(r.delay)
		r.opened = append(r.opened, r.relays[member])
	}
	return r.createUsers(ctx)
}

func (r *rig) createUsers(ctx context.Context) error {
	primary, err := r.set.Primary(ctx)
	for _, name := range users {
		if err == nil {
			err = primary.CreateUser(ctx, database, name, password, "readWrite")
		}
	}
	return err
}

func (r *rig) startProxies(ctx context.Context) (err error) {
	r.own, err = r.authority.Issue("proxy")
	var binary string
	if p, planted := plants[r.plant]; planted && err == nil {
		binary, err = p.build(ctx, r.dir)
	}
	for i := range r.instances {
		if err == nil {
			r.instances[i], err = r.prepareInstance(ctx)
		}
	}
	for _, in := range r.instances {
		if err == nil {
			in.Proxy, err = mongotest.StartProxy(ctx, mongotest.ProxyOptions{Config: r.config(in, 1000), Binary: binary})
		}
		if err == nil {
			r.opened = append(r.opened, in.Proxy)
		}
	}
	if err != nil {
		return err
	}
	a, b := r.instances[0], r.instances[1]
	if r.front, err = r.startBalancer(ctx, a.Address, b.Address); err == nil {
		r.readFront, err = r.startBalancer(ctx, a.readPort.Address, b.readPort.Address)
	}
	return errors.Join(err, r.awaitPeers(ctx))
}

func (r *rig) prepareInstance(ctx context.Context) (in *instance, err error) {
	in = new(instance)
	for _, port := range []**mongotest.Port{&in.readPort, &in.adminPort} {
		if *port, err = mongotest.ReservePort(); err != nil {
			return nil, err
		}
		r.opened = append(r.opened, *port)
	}
	in.admin = admin.NewClient(in.adminPort.Address, "")
	in.peerRelay, err = r.startBalancer(ctx, in.adminPort.Address)
	return in, err
}

func (r *rig) startBalancer(ctx context.Context, targets ...string) (*mongotest.Relay, error) {
	relay, err := mongotest.StartRelay(ctx, targets[0])
	if err == nil {
		relay.Redirect(targets...)
		r.opened = append(r.opened, relay)
	}
	return relay, err
}

func (r *rig) awaitPeers(ctx context.Context) error {
	return mongotest.Wait(ctx, "the instances to find each other", func(ctx context.Context) error {
		for _, in := range r.instances {
			s, _, err := in.admin.Status(ctx, steeringTimeout)
			if err != nil {
				return err
			}
			if len(s.Peers) != 1 || !s.Peers[0].Up {
				return fmt.Errorf("one has the peers %+v", s.Peers)
			}
		}
		return nil
	})
}

// config has short monitor timeouts, so that a half-open connection costs the run seconds and not a minute.
func (r *rig) config(in *instance, maxHeld int) string {
	var hosts, relayed []string
	for _, member := range r.set.Members() {
		hosts = append(hosts, member.Address)
		relayed = append(relayed, fmt.Sprintf("%q: %q", member.Address, r.relays[member].Address))
	}
	uri := fmt.Sprintf("mongodb://%s/?replicaSet=%s&tls=true&tlsCAFile=%s&heartbeatFrequencyMS=1000&connectTimeoutMS=3000&maxPoolSize=%d",
		strings.Join(hosts, ","), r.set.Name, r.authority.File, r.poolSize)
	return fmt.Sprintf(`
clusters: [{name: %s, uri: %q, addressMap: {%s}, merge: {inserts: true}, hold: {maxRequests: %d}, replay: {transactions: %v, cursors: %[5]v, writes: %[5]v}}]
loops: 2
shutdown: {grace: 2s, timeout: 12s}
listeners:
  - {address: $LISTEN, tls: {certificate: %q}}
  - {address: %q, tls: {certificate: %[6]q}, readPreference: {mode: secondaryPreferred, maxLag: 5s}, readYourWrites: true}
admin: {address: %[8]s}
peers: [%s, %s]
`, cluster, mongotest.WithAccount(uri, mongotest.RootUser, mongotest.RootPassword), strings.Join(relayed, ", "), maxHeld, r.replay, r.own.File,
		in.readPort.Address, in.adminPort.Address, r.instances[0].peerRelay.Address, r.instances[1].peerRelay.Address)
}

// close keeps the logs after a failure.
func (r *rig) close(failed bool) (err error) {
	for _, in := range r.instances {
		if failed && in != nil && in.Proxy != nil {
			err = errors.Join(err, keepLog("proxy", in.Log()))
		}
	}
	for member := range r.relays {
		if failed {
			err = errors.Join(err, keepLog("member", member.Log()))
		}
	}
	for _, opened := range slices.Backward(r.opened) {
		err = errors.Join(err, opened.Close())
	}
	return errors.Join(err, os.RemoveAll(r.dir))
}

func keepLog(of, log string) error {
	file, err := os.CreateTemp("", "mongoroute-chaos-*.log")
	if err != nil {
		return err
	}
	_, err = file.WriteString(log)
	fmt.Fprintf(os.Stderr, "a %s's log is in %s\n", of, file.Name())
	return errors.Join(err, file.Close())
}
