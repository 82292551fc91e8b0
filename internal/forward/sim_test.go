package forward

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.uber.org/zap"

	"github.com/mongoroute/mongoroute/internal/cluster"
	"github.com/mongoroute/mongoroute/internal/config"
	"github.com/mongoroute/mongoroute/internal/config/uri"
	"github.com/mongoroute/mongoroute/internal/netio/buffer"
	"github.com/mongoroute/mongoroute/internal/netio/transport"
	"github.com/mongoroute/mongoroute/internal/ops/status"
	"github.com/mongoroute/mongoroute/sdam"
)

// simulation is the real request path, pools and retry policy between simulated clients and servers.
type simulation struct {
	*world
	set      *simSet
	instance *cluster.Instance
	cluster  *cluster.Cluster
	routers  []*Router
	listener *cluster.Listener

	hasAccount bool // the proxy logs in to its servers
	calm       bool // there are no faults, rules or operator
	eras       []*ruleEra
	cancels    []*simCancel

	clients                         []*simClient
	connected, closed, lastOp, sent int
	believed                        map[int]int   // how often a write ran, by its reply
	told                            map[int]int   // the version that a statement has seen, by its reply
	transactions                    map[int][]int // their statements, by the first
	tally                           status.Tally  // of what the runs must not lack
	acknowledged                    uint32        // the time of the latest write
	outcomes                        map[bool]int
	cut                             int // clients that were closed in the middle of a reply
}

func newSimulation(t *testing.T, seed uint64) *simulation {
	w := &world{T: t, seed: seed, random: rand.New(rand.NewPCG(seed, 0)), now: time.Second, history: newHistory()}
	s := &simulation{world: w, believed: map[int]int{}, told: map[int]int{}, transactions: map[int][]int{}, outcomes: map[bool]int{}}
	pick := func(values ...any) any { return values[w.random.IntN(len(values))] }
	size, stallTime := pick(1, 2, 5).(int), pick("0s", "5ms", "250ms")
	replays, sharded, setName := w.oneIn(2), seed%4 == 3, "rs"
	if sharded {
		setName = ""
	}
	cfg, err := config.Parse("sim", fmt.Appendf(nil, `{clusters: [{name: sim, replay: {transactions: %v, cursors: %[1]v, writes: %[1]v},
  merge: {inserts: true}, exactlyOnce: %v, pool: {reserve: 1, longWaits: 2, stallTime: %v}, hold: {maxRequests: %v},
  pins: {cursorTimeout: %v}, uri: "mongodb://a:1,b:1,c:1/?%vmaxPoolSize=%d&serverSelectionTimeoutMS=%v&compressors=snappy%v"}],
  listeners: [{address: "127.0.0.1:1", readYourWrites: %v}]}`,
		replays, pick(true, true, false), stallTime, pick(3, 1000, 1000), pick("1ms", "1m"), map[bool]string{false: "replicaSet=rs&"}[sharded], size, pick(150, 30000, 30000),
		pick("", "", "&waitQueueTimeoutMS=20", "&socketTimeoutMS=500", "&minPoolSize=1&maxIdleTimeMS=100"), w.oneIn(2)))
	if err != nil {
		t.Fatal(err)
	}
	s.hasAccount = w.oneIn(2)
	if c := &cfg.Clusters[0]; s.hasAccount { // a certificate, since a password's keys take milliseconds to derive
		c.Auth.Mode, c.Upstream.AuthMechanism, c.Upstream.Username = config.AuthShared, uri.X509, "CN=proxy"
	}
	var loops []transport.Loop
	for range 1 + w.random.IntN(3) {
		w.loops = append(w.loops, &simLoop{world: w})
		loops = append(loops, w.loops[len(w.loops)-1])
	}
	w.shortOfMemory = w.oneIn(3)
	size += 1 + 1 + 5 + 2 // beyond maxPoolSize: the reserve, the control lane, the long waits with their extra places, and those that stall
	if stallTime == "0s" && !w.shortOfMemory {
		size -= 2
	}
	s.set = newSimSet(w, size, setName)
	s.set.replays, s.set.onArrival = replays && !sharded, s.checkArrival
	s.eras = []*ruleEra{{over: never}}
	s.instance = cluster.NewInstance(loops, new(buffer.Pool), zap.NewNop())
	s.instance.Config.Store(cfg)
	if w.shortOfMemory { // no block is kept as a spare, so one that is used after its release faults
		s.instance.Buffers.SetLimit(1)
	}
	s.cluster = cluster.New(s.instance, &cfg.Clusters[0], NewLoops(s.instance, seed).NewRouter)
	for _, rt := range s.cluster.Routers {
		s.routers = append(s.routers, rt.(*Router))
	}
	s.listener = &cluster.Listener{Log: zap.NewNop()}
	s.listener.Config.Store(&cfg.Listeners[0])
	s.cluster.Use(s.cluster.NewDeployment(cfg.Clusters[0].Upstream, s.set, s.set))
	return s
}

func (s *simulation) serve(conn *simConn, loop int) *client {
	conn.Handler = s.routers[loop].Serve(conn, s.listener, Arrival{})
	return conn.Handler.(*client)
}

// newSimSet returns routers if there is no name.
func newSimSet(w *world, maxConns int, name string) *simSet {
	s := &simSet{world: w, applied: map[int]int{}, numbers: map[string]bool{}, latestNumbers: map[[16]byte]int{}, maxConns: maxConns, begun: map[[16]byte]bson.Raw{}}
	s.simStore = simStore{open: map[string]*simTransaction{}, committed: map[string]bool{}, saw: map[int]int{}}
	settings := sdam.Config{Seeds: []string{"a:1", "b:1", "c:1"}, ReplicaSet: name}
	for _, address := range settings.Seeds {
		s.nodes = append(s.nodes, &node{simSet: s, address: address, cursors: map[int]int{}})
	}
	s.machine, _ = sdam.NewMachine(settings)
	s.machine.Open()
	s.primary, s.term = s.nodes[0], 1
	if name == "" {
		s.shardAll()
	}
	return s
}

// onEachLoop runs a task on each loop in its own time, and then calls done.
func (s *simulation) onEachLoop(task func(*Router), done func()) {
	left := len(s.routers)
	for _, rt := range s.routers {
		rt.loop.Post(func() {
			task(rt)
			left--
			if left == 0 {
				done()
			}
		})
	}
}

// addOperator has some runs reload rules, and some cancel work.
func (s *simulation) addOperator() (added bool) {
	reloads, cancels := s.oneIn(3), s.oneIn(3)
	if reloads {
		s.reloadRules()
		for range s.random.IntN(5) {
			s.within(1500*time.Millisecond, s.reloadRules)
		}
	}
	if cancels {
		for range 5 + s.random.IntN(25) {
			s.within(1200*time.Millisecond, s.operate)
		}
	}
	return reloads || cancels
}

func (s *simulation) run() {
	defer s.instance.Cancel()
	const arrivals = 400 * time.Millisecond
	faults := s.random.IntN(8)
	s.set.overloaded = faults > 0 && s.oneIn(8)
	s.set.compresses, s.set.hasFaults = s.oneIn(4), faults > 0
	s.set.delays = faults > 0 && s.oneIn(4)
	s.plantsPanics = faults > 0 && s.oneIn(5)
	s.set.losesShard, s.set.hidesShard = faults > 0 && s.oneIn(2), s.oneIn(4)
	operated := s.addOperator()
	s.set.slow, s.calm = faults > 0 && (operated || s.set.shard != nil) && !s.oneIn(3), faults == 0 && !operated
	for range 1 + s.random.IntN(8) {
		s.after(5*time.Millisecond, func() { s.within(arrivals, s.addClient) })
	}
	s.addCrowd()
	for range faults {
		s.within(time.Second, s.set.injectFault)
	}
	if s.oneIn(4) {
		s.within(time.Second, func() {
			s.cluster.SetPaused(true)
			s.within(300*time.Millisecond, func() { s.cluster.SetPaused(false) })
		})
	}
	s.runUntil(func() bool { return s.now > 3*time.Second && s.connected == 0 && s.atRest() })
	giveUp := s.now + time.Minute
	s.runUntil(func() bool { return s.cancelsHaveEnded() || s.now > giveUp })
	s.runFor(5 * time.Second) // for what is still in a server
	s.runUntil(s.atRest)
	s.checkWrites()
	s.checkCancels()
	s.checkTurns()
	s.checkTransactions()
	s.checkLeftovers()
	s.checkCounters()
	if faults == 0 {
		for _, c := range s.clients {
			c.checkOrder()
		}
	}
}

func (s *simulation) atRest() bool {
	for _, rt := range s.routers {
		if rt.active > 0 || rt.leftovers.watching || rt.jobs[0].Len()+rt.jobs[1].Len() > 0 {
			return false
		}
	}
	for _, n := range s.set.nodes {
		if n.frozen || n.down {
			return false
		}
	}
	return true
}

func (s *simulation) checkWrites() {
	for op := range s.lastOp + 1 {
		if want, told := s.believed[op]; s.set.applied[op] > 1 || told && s.set.applied[op] != want {
			s.fail("write %d ran %d times; its client was told %d (%v)", op, s.set.applied[op], want, told)
		}
	}
}

func (s *simulation) checkLeftovers() {
	c := s.cluster
	for i, rt := range s.routers {
		if rt.running+rt.held.Len()+rt.awaiting.Len()+rt.clients.Len() != 0 {
			s.fail("loop %d has %d running, %d held and %d clients", i, rt.running, rt.held.Len(), rt.clients.Len())
		}
		for _, m := range rt.members {
			s.checkGroups(m)
			if n := m.Pool.Counts(i); len(m.Pool.Busy(i)) != 0 || n.Waiting != 0 || m.requests != 0 {
				s.fail("loop %d has %+v and %d requests on %s", i, n, m.requests, m.Address)
			}
		}
	}
	if c.HeldRequests.Load() != 0 || c.HeldBytes.Load() != 0 || c.HeldSmallBytes.Load() != 0 || s.instance.Buffers.InUse() != 0 {
		s.fail("%d requests of %d bytes are held, and %d bytes are lent", c.HeldRequests.Load(), c.HeldBytes.Load(), s.instance.Buffers.InUse())
	}
}

func (s *simulation) checkCounters() {
	var counters status.Counters
	for _, rt := range s.routers {
		counters.Add(&rt.counters)
	}
	s.tally = counters.Replays
	s.tally.Add("read", "waited", counters.ReadWaits)
	s.tally.Add("read", "fell back", counters.Fallbacks[status.WaitedInVain])
	var snapshot status.Cluster
	counters.Fill(&snapshot)
	var ended, failed, refused uint64
	for _, r := range snapshot.Requests {
		for _, n := range r.Outcomes {
			ended += n
		}
		failed += r.Outcomes["failed"]
	}
	for _, n := range snapshot.Refused {
		refused += n
	}
	dropped := s.panics > 0 && ended < uint64(s.sent) // what a closed client had sent ahead
	if ended != uint64(s.sent) && !dropped || failed != refused {
		s.fail("%d requests were sent and %d ended; %d failed, for %d reasons", s.sent, ended, failed, refused)
	}
}
