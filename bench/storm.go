package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"golang.org/x/sync/errgroup"
	"gopkg.in/mgo.v2/bson"

	"github.com/mongoroute/mongoroute/test/mongotest"
)

const stormClients = 5000

var (
	allReady = metric{"allReady", "until all have logged in and read", "s"}

	secureMongod = &upstreamKind{start: startSecureMongod}
)

// passthrough has no account, so it starts by knowing no user.
var passthrough = contender{name: mongoroute.name + ", passthrough", start: func(ctx context.Context, r *rig, _ scenario) (*front, error) {
	config := fmt.Sprintf(tlsConfig, mongotest.WithAccount(r.upstream.uri, "", ""), r.upstream.tls.certificate)
	return r.startProxy(ctx, mongotest.ProxyOptions{Config: config})
}}

func loginStorm() scenario {
	return scenario{
		name: "storm", title: "5,000 clients that connect with TLS, log in and find, all at once, and a small find beside them, real mongod",
		upstream: secureMongod, contenders: []contender{direct, tlsMongoroute, passthrough}, files: stormClients, stretch: veryLongRounds,
		measure: measureStorm, columns: []metric{allReady, besideP99}, plot: allReady,
		targets: []target{atMost(1, allReady, direct), atMost(1, besideP99, direct), relative(allReady, passthrough, 1.1, tlsMongoroute)},
	}
}

func startSecureMongod(ctx context.Context, r *rig) (*upstream, error) {
	authority, files, err := newCertificates(r)
	if err != nil {
		return nil, err
	}
	u, err := startWithUsers(ctx, 1, authority)
	if err == nil {
		u.tls = files
	}
	return u, err
}

// measureStorm's clients resume no TLS session, as those of many processes that have just started cannot.
func measureStorm(ctx context.Context, t trial) (_ sample, err error) {
	stop, err := startWatcher(ctx, fmt.Sprintf("mongodb://reader0:%s@%s/%s?directConnection=true&tls=true&tlsCAFile=%s",
		readerPassword, t.front.address, database, t.upstream.tls.authority))
	if err != nil {
		return nil, err
	}
	joined, start := make([]*client, stormClients), time.Now()
	var group errgroup.Group
	for i := range joined {
		group.Go(func() (err error) {
			joined[i], err = newClient(ctx, t.front.address, find(smallDocument), session{client: i, clusterTime: t.upstream.clusterTime, connect: t.upstream.connectAs(0)})
			return err
		})
	}
	err = group.Wait()
	got := sample{allReady: time.Since(start).Seconds()}
	defer (&clientSet{idle: slices.DeleteFunc(joined, func(c *client) bool { return c == nil })}).close()
	var stopErr error
	got[besideP99], stopErr = stop()
	return got, errors.Join(err, stopErr)
}

// watcherVariable makes this program the storm's bystander, with the URI that it holds. In the
// storm's own process, the bystander would mostly wait for the other clients' goroutines.
const watcherVariable = "BENCH_WATCHER"

// startWatcher returns once the bystander has had a reply. stop returns its p99.
func startWatcher(ctx context.Context, uri string) (stop func() (float64, error), err error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(ctx, self)
	cmd.Env, cmd.Stderr = append(cmd.Environ(), watcherVariable+"="+uri), os.Stderr
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr, cmd.Start()); err != nil {
		return nil, err
	}
	if _, err := out.Read(make([]byte, 1)); err != nil {
		return nil, errors.Join(err, cmd.Wait())
	}
	return func() (p99 float64, err error) {
		if err = in.Close(); err == nil {
			_, err = fmt.Fscan(out, &p99)
		}
		return p99, errors.Join(err, cmd.Wait())
	}, nil
}

// watch finds until its input ends.
func watch(uri string) error {
	client, err := mongo.Connect(options.Client().ApplyURI(uri))
	if err != nil {
		return err
	}
	var over atomic.Bool
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin) // however it ends
		over.Store(true)
	}()
	var latencies []time.Duration
	for !over.Load() || len(latencies) < 2 {
		start := time.Now()
		if err := client.Database(database).Collection(collectionOf(smallDocument)).FindOne(context.Background(), bson.M{"_id": 0}).Err(); err != nil {
			return err
		}
		if latencies = append(latencies, time.Since(start)); len(latencies) == 1 {
			fmt.Println()
		}
		time.Sleep(besidePause)
	}
	_, err = fmt.Println(percentile(slices.Sorted(slices.Values(latencies[1:])), 99))
	return err
}
