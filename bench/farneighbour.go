package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"
	"golang.org/x/sync/errgroup"

	"github.com/mongoroute/mongoroute/internal/netio/wire"
	"github.com/mongoroute/mongoroute/test/mongotest"
)

const (
	slowRequests = 80
	slowRequest  = 3 * time.Second
	// headStart puts the slow requests ahead of the first find.
	headStart = 100 * time.Millisecond
)

var (
	longestFind = metric{"longestFind", "longest find", "µs"}
	allAnswered = metric{"allAnswered", "until the slow requests are answered", "s"}
)

func (f farServer) slowNeighbour() scenario {
	s := f.scenario("neighbour", "1 client beside another application of its user that starts 80 requests of 3 s", measureSlowNeighbour)
	s.columns, s.plot = []metric{longestFind, allAnswered, serverConnections}, longestFind
	s.targets = []target{f.withinRoundTrip(longestFind)}
	return s
}

func measureSlowNeighbour(ctx context.Context, t trial) (_ sample, err error) {
	ctx, cancel := context.WithTimeout(ctx, replyTimeout)
	defer cancel()
	block := mongotest.Doc("failCommands", []string{"count"}, "blockConnection", true, "blockTimeMS", slowRequest.Milliseconds())
	if err := t.upstream.mongod.FailPoint(ctx, "failCommand", "alwaysOn", block); err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, t.upstream.mongod.FailPoint(ctx, "failCommand", "off", nil)) }()
	reader, err := newClient(ctx, t.front.address, find(smallDocument), session{clusterTime: t.upstream.clusterTime, connect: t.upstream.connectAs(0)})
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = reader.conn.Close() })
	neighbours, err := connectNeighbours(ctx, t)
	if err != nil {
		return nil, err
	}
	got, start := sample{}, time.Now()
	slow, waiting := errgroup.WithContext(ctx)
	for _, conn := range neighbours {
		slow.Go(func() error { return countDocuments(ctx, conn) })
	}
	answered := make(chan time.Duration, 1)
	go func() {
		_ = slow.Wait() // this ends waiting; the error is read below
		answered <- time.Since(start)
	}()
	for pause := headStart; err == nil && sleep(waiting, pause) == nil; pause = besidePause {
		var took time.Duration
		took, err = reader.exchange(new(tally))
		got[longestFind] = max(got[longestFind], micros(took))
	}
	got[allAnswered] = (<-answered).Seconds()
	return got, errors.Join(err, slow.Wait())
}

// connectNeighbours returns connections of another application, which close when ctx ends.
func connectNeighbours(ctx context.Context, t trial) ([]net.Conn, error) {
	logIn := t.upstream.logInOver(connectNamed("mongoroute-bench-neighbour"), 0)
	conns := make([]net.Conn, slowRequests)
	var group errgroup.Group
	for i := range conns {
		group.Go(func() (err error) {
			if conns[i], _, err = logIn(ctx, t.front.address); err == nil {
				context.AfterFunc(ctx, func() { _ = conns[i].Close() })
			}
			return err
		})
	}
	return conns, group.Wait()
}

func countDocuments(ctx context.Context, conn net.Conn) error {
	command := bsoncore.NewDocumentBuilder().AppendString("count", collectionOf(smallDocument)).AppendString("$db", database).Build()
	reply, err := wire.NewConn(conn).Command(ctx, command)
	if err != nil {
		return err
	}
	if n, _ := reply.Lookup("n").AsInt64OK(); n != documentCount {
		return fmt.Errorf("a count of %d documents was answered by %v", documentCount, reply)
	}
	return nil
}
