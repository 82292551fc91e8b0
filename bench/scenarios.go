package main

import (
	"fmt"
	"time"
)

var (
	latencyColumns = []metric{rate, p50, p99, cpu, busy, wakeUps}
	bulkColumns    = []metric{throughput, besideP99, p50, p99, cpu, busy}
	threeWays      = []contender{direct, haproxy, mongoroute}
)

// scenarios is all that the benchmark can run. Neighbours that share an
// upstream share one running instance of it.
var scenarios = []scenario{
	{
		name: "find", title: "Point find, instant responder, 64 clients",
		upstream: responder, contenders: []contender{haproxy, mongoroute}, precise: true, warmUp: poolGrowth,
		measure: steady(load{clients: 64, work: find(smallDocument)}),
		columns: latencyColumns, plot: cpu,
		targets: []target{atMost(0.95, cpu, haproxy), atMost(1, p99, haproxy)},
	},
	{
		name: "find-1", title: "Point find, instant responder, 1 client",
		upstream: responder, contenders: threeWays, precise: true,
		measure: steady(load{clients: 1, work: find(smallDocument)}),
		columns: latencyColumns, plot: p50,
		targets: []target{atMost(1, p50, haproxy)},
	},
	{
		name: "insert", title: "Small insert without a transaction number, instant responder, 64 clients",
		upstream: responder, contenders: []contender{haproxy, mongoroute},
		measure: steady(load{clients: 64, work: insert(1, smallDocument, false)}),
		columns: []metric{rate, p50, p99, cpu, busy, numbered}, plot: cpu,
		// The second says whether the first was measured with the proxy's number on each insert.
		targets: []target{atMost(1.15, cpu, haproxy), {metric: numbered, of: mongoroute.name, limit: 100, floor: true}},
	},
	bulk("reply-1mb", "1 MB replies", load{clients: 4, work: find(1_000_000)}).precisely(),
	bulk("reply-16mb", "16 MB replies", load{clients: 2, work: find(16_000_000)}).precisely(),
	bulk("batch-40mb", "40 MB insert batches", load{clients: 2, work: insert(400, 100_000, true)}),
	compressedLoad(),
	// At two descriptors a client, HAProxy would need an open-file limit above 30,000 for the second.
	idleClients(1_000, haproxy),
	idleClients(15_000),
	manyCursors(),
	manyMembers(),
	manyRules(),
	manyShapes(),
	manyTransactions(),
	compareCost(),
	replayCost("find", "Point find", load{clients: 64, work: find(smallDocument)}, cpu, 1.1),
	replayCost("transaction", "Transactions of a find, an insert and a commit", load{clients: 64, work: transactions}, cpu, 1.1),
	replayCost("cursor", "Batches of a thousand documents of 1 KB", load{clients: 4, work: getMores(exported, 1)}, throughput, 0.8),
	{
		name: "tls", title: "Point find with TLS on both sides, instant responder, 64 clients",
		upstream: tlsResponder, contenders: []contender{tlsHAProxy, tlsMongoroute}, precise: true,
		warmUp:  poolGrowth,
		measure: steady(load{clients: 64, work: find(smallDocument)}),
		columns: latencyColumns, plot: cpu,
		targets: []target{atMost(1.1, cpu, haproxy), atMost(1, p99, haproxy)},
	},
	{
		name: "login", title: "Connect, log in, find and close, real mongod, 16 clients",
		upstream: loginMongod, contenders: []contender{direct, mongoroute}, stretch: longRounds,
		measure: steady(load{clients: 16, work: find(smallDocument)}),
		columns: latencyColumns, plot: rate,
	},
	loginStorm(),
	manyUsers(),
	mergedReads(1),
	mergedReads(16, atLeast(1, rate, direct)),
	mergedReads(64, atLeast(1.8, rate, direct)),
	mergedReads(256, atLeast(3, rate, direct)),
	mergedReads(4_000, atLeast(3, rate, direct), atMost(1.0/7, p99, direct)),
	driverMix(),
	mergedInserts("inserts", fullMongod, 1),
	mergedInserts("majority", fullMongod, "majority"),
	mergedReadsOfSet(),
	mergedInserts("set-majority", fullSet, "majority"),
	{
		name: "mongod-64", title: "Find that cannot be merged, real mongod, 64 clients",
		upstream: realMongod, contenders: threeWays, stretch: serverRounds, precise: true, warmUp: time.Second,
		measure: steady(load{clients: 64, work: loneFind}),
		columns: latencyColumns, plot: rate,
		targets: []target{atLeast(1, rate, haproxy), atMost(1, p99, direct)},
	},
	{
		name: "mongod-4000", title: "Find that cannot be merged, real mongod, 4,000 clients",
		upstream: realMongod, contenders: threeWays, files: 2 * 4_000, stretch: veryLongRounds, precise: true,
		measure: steady(load{clients: 4_000, work: loneFind}),
		columns: latencyColumns, plot: rate,
		targets: []target{atLeast(1.4, rate, direct), atMost(0.25, p99, direct)},
	},
	poolSizes("reads", "Find that cannot be merged", realMongod, loneFind).precisely(),
	bystander(),
	exactlyOnceCost(),
	wrapCost("wrap", "with documents of their own", 16),
	wrapCost("wrap-contended", "with the same documents", 1),
	poolSizes("writes", "Increment at a majority of three", steadySet, majorityWrites),
	poolSizes("mix", "Three point finds to one such increment", steadySet, inTurn(majorityWrites, find(smallDocument), find(smallDocument), find(smallDocument))),
	freshReads(),
	stuckReads("stuck", "stop applying writes", stopApplying),
	stuckReads("frozen", "freeze", freeze),
	{
		name: "mongos", title: "Find that cannot be merged, real mongos in front of the same mongod, 64 clients",
		upstream: realShard, contenders: []contender{mongos, mongoroute}, stretch: serverRounds,
		measure: steady(load{clients: 64, work: loneFind}),
		columns: latencyColumns, plot: cpu,
		targets: []target{atMost(1.0/8, cpu, mongos)},
	},
	at2ms.readers("cold", coldStart),
	at2ms.readers("warm", warmStart),
	at50ms.readers("cold", coldStart),
	at50ms.readers("warm", warmStart),
	at100ms.impatientReaders(),
	at100ms.slowNeighbour(),
	failover("stepdown", "steps down", stepDown),
	failover("kill", "is killed", kill),
	failover("freeze", "freezes", freeze),
}

func bulk(name, what string, l load) scenario {
	l.beside = find(smallDocument)
	return scenario{
		name: name, title: fmt.Sprintf("%s, instant responder, %d clients and a small find beside them", what, l.clients),
		upstream: responder, contenders: threeWays, stretch: longRounds,
		measure: steady(l),
		columns: bulkColumns, plot: throughput,
		targets: []target{atLeast(1.4, throughput, haproxy), atMost(2, besideP99, haproxy)},
	}
}

// poolGrowth is how long the proxy takes to open its connections under load. HAProxy opens its own as the clients connect.
const poolGrowth = 400 * time.Millisecond

// sameCost is the ratio up to which two runs count as costing the same. At
// exactly 1, noise alone would miss the target half the time.
const sameCost = 1.05

func idleClients(n int, peers ...contender) scenario {
	beside := mongoroute.withIdle(n)
	contenders := []contender{mongoroute, beside}
	targets := []target{{metric: cpu, of: beside.name, against: mongoroute.name, limit: sameCost}}
	for _, peer := range peers {
		contenders = append(contenders, peer.withIdle(n))
		targets = append(targets, target{metric: idleMemory, of: beside.name, against: peer.withIdle(n).name, limit: 0.5})
	}
	return scenario{
		name: fmt.Sprintf("idle-%d", n), title: fmt.Sprintf("Point find, instant responder, 64 clients beside %s idle ones", number(float64(n))),
		upstream: responder, contenders: contenders, files: n * (1 + len(peers)), stretch: longRounds,
		measure: steady(load{clients: 64, work: find(smallDocument)}),
		columns: []metric{idleMemory, freshMemory, rate, p50, p99, cpu}, plot: idleMemory,
		targets: targets,
	}
}
