package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"sync/atomic"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/mongoroute/mongoroute/internal/netio/wire"
	"github.com/mongoroute/mongoroute/internal/protocol/bsonwalk"
	"github.com/mongoroute/mongoroute/opmsg"
	"github.com/mongoroute/mongoroute/test/mongotest"
)

const usualCursors, usualUsers, usualMembers = 1024, 10, 3

// tenfold compares the proxy with itself, at the usual number of something and at ten times that.
func tenfold(things, title string, usual int, start func(scale int) starter, s scenario) scenario {
	at := func(n int) contender {
		return contender{name: fmt.Sprintf("%s, %s %s", mongoroute.name, english.Sprint(n), things), start: start(n), scale: n}
	}
	few, many := at(usual), at(10*usual)
	s.name, s.title, s.contenders, s.columns, s.plot = things, title, []contender{few, many}, latencyColumns, cpu
	s.targets = []target{{metric: cpu, of: many.name, against: few.name, limit: sameCost}}
	return s
}

func startDefault(int) starter { return startMongoroute }

func manyCursors() scenario {
	const clients = 64
	return tenfold("cursors", "getMore on each open cursor in turn, instant responder, 64 clients", usualCursors, startDefault, scenario{
		upstream: responder,
		measure: func(ctx context.Context, t trial) (sample, error) {
			return steady(load{clients: clients, work: getMores("c", t.scale/clients)})(ctx, t)
		},
	})
}

// getMores opens cursors, and asks each for its next batch in turn.
func getMores(collection string, cursors int) work {
	return func(s session) *request {
		message := opmsg.AppendMsg(nil, 0, 0, 0, s.finish(bsoncore.NewDocumentBuilder().AppendInt64("getMore", 0).AppendString("collection", collection)))
		id, ids := int64In(message, "getMore"), make([][]byte, cursors)
		cursorOf := func(reply []byte) []byte {
			return bsonwalk.Lookup(bsonwalk.Lookup(reply, "cursor").Document(), "id").Data
		}
		return &request{
			message: message,
			prepare: func(ctx context.Context, conn *wire.Conn) error {
				for i := range ids {
					reply, err := conn.Command(ctx, s.finish(bsoncore.NewDocumentBuilder().AppendString("aggregate", collection)))
					if ids[i] = cursorOf(reply); err != nil {
						return err
					}
				}
				return nil
			},
			advance: func(n int64) { copy(id, ids[int(n)%cursors]) },
			check: func(reply []byte, _ *tally) error {
				if !bytes.Equal(cursorOf(reply), id) {
					return errors.New("a getMore was answered for another cursor")
				}
				return nil
			},
		}
	}
}

// withRules returns a setting whose last rule alone matches the benchmark's clients.
func withRules(n int) setting {
	var rules string
	for i := range n - 1 {
		rules += fmt.Sprintf("{name: r%d, match: {appName: 'report-%[1]d-*', namespace: 'shop.c%[1]d'}, maxConcurrent: 4}, ", i)
	}
	return setting{cluster: "rules: [" + rules + "{name: last, match: {appName: '*-bench', command: find}, maxConcurrent: 10000}]"}
}

func manyRules() scenario {
	s := tenfold("rules", "Point find that one rule limits, instant responder, 64 clients", 20, func(n int) starter { return withRules(n).start }, scenario{
		upstream: responder, precise: true,
		measure: steady(load{clients: 64, work: find(smallDocument)}),
	})
	s.contenders, s.targets = append(s.contenders, mongoroute), append(s.targets, relative(cpu, s.contenders[0], sameCost, mongoroute))
	return s
}

func manyShapes() scenario {
	return tenfold("shapes", "Point finds of each shape in turn, instant responder, 64 clients", 100, startDefault, scenario{
		upstream: responder,
		measure: func(ctx context.Context, t trial) (sample, error) {
			return steady(load{clients: 64, work: findsOfShapes(t.scale)})(ctx, t)
		},
	})
}

// findsOfShapes sends point finds of each of so many shapes in turn.
func findsOfShapes(shapes int) work {
	return func(s session) *request {
		r := findWith(smallDocument, func(b *bsoncore.DocumentBuilder) {
			b.StartDocument("sort").AppendInt32("field0000", 1).FinishDocument()
		})(s)
		digits, advance := r.message[bytes.Index(r.message, []byte("field0000"))+len("field"):][:0], r.advance
		r.advance = func(n int64) {
			advance(n)
			strconv.AppendInt(digits, 1000+(n+int64(s.client)*37)%int64(shapes), 10)
		}
		return r
	}
}

func manyTransactions() scenario {
	const clients = 64
	return tenfold("transactions", "Transactions beside others that stay open, instant responder, 64 clients", 4*clients, startDefault, scenario{
		upstream: responder,
		measure: func(ctx context.Context, t trial) (sample, error) {
			return steady(load{clients: clients, work: func(s session) *request {
				r := transactions(s)
				r.prepare = func(ctx context.Context, conn *wire.Conn) (err error) {
					for i := 0; i < t.scale/clients && err == nil; i++ {
						s.client += clients
						_, err = conn.Command(ctx, s.finish(firstStatement()))
					}
					return err
				}
				return r
			}})(ctx, t)
		},
	})
}

func manyUsers() scenario {
	return tenfold("users", "Find that cannot be merged, real mongod, 200 clients that have logged in", usualUsers, startDefault, scenario{
		upstream: &upstreamKind{start: func(ctx context.Context, _ *rig) (*upstream, error) { return startWithUsers(ctx, 10*usualUsers, nil) }},
		stretch:  longRounds,
		measure: func(ctx context.Context, t trial) (sample, error) {
			var turn atomic.Int64
			lasting := *t.upstream
			lasting.connect = func(ctx context.Context, address string) (net.Conn, bsoncore.Document, error) {
				return lasting.connectAs(int(turn.Add(1))%t.scale)(ctx, address)
			}
			t.upstream = &lasting
			return steady(load{clients: 200, work: loneFind})(ctx, t)
		},
	})
}

func manyMembers() scenario {
	return tenfold("members", "Point find on the nearest member, instant responder, 64 clients", usualMembers, beforeSet, scenario{
		upstream: responder,
		measure: steady(load{clients: 64, work: findWith(smallDocument, func(b *bsoncore.DocumentBuilder) {
			b.StartDocument("$readPreference").AppendString("mode", "nearest").FinishDocument()
		})}),
	})
}

// membersOf names a set that the responder poses as: member k of a set of n is 127.0.n.k.
func membersOf(size, port int) (addresses []string) {
	for k := 1; k <= size; k++ {
		addresses = append(addresses, fmt.Sprintf("127.0.%d.%d:%d", size, k, port))
	}
	return addresses
}

func setOf(member *net.TCPAddr) []string {
	if size := int(member.IP.To4()[2]); size > 0 {
		return membersOf(size, member.Port)
	}
	return []string{member.String()}
}

func respondAsSets(port int) error {
	for _, address := range append(membersOf(usualMembers, port), membersOf(10*usualMembers, port)...) {
		listener, err := net.Listen("tcp", address)
		if err != nil {
			return err
		}
		go func() { exitOn(respondOn(listener)) }()
	}
	return nil
}

func beforeSet(size int) starter {
	return func(ctx context.Context, r *rig, _ scenario) (*front, error) {
		seed := membersOf(size, int(netip.MustParseAddrPort(r.upstream.address).Port()))[0]
		return r.startProxy(ctx, mongotest.ProxyOptions{Upstream: "mongodb://" + seed + "/?replicaSet=" + responderSet})
	}
}
