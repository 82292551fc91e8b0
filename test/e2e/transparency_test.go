package e2e

import (
	"errors"
	"flag"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/mongoroute/mongoroute/test/mongotest"
)

var (
	transparencySeed     = flag.Uint64("transparency.seed", 1, "decides the random commands")
	transparencyCommands = flag.Int("transparency.commands", 1500, "how many random commands each upstream gets")
)

// side is a client with a database of its own, on a server that the other side uses too.
type side struct {
	*client
	lsid   bson.D
	cursor int64
}

// fill returns value with this side's own cursor and session in it.
func (s *side) fill(value any) any {
	switch v := value.(type) {
	case lastCursor:
		return s.cursor
	case thisNamespace:
		return s.db + "." + coll
	case thisSession:
		return s.lsid
	case bson.D:
		filled := make(bson.D, len(v))
		for i := range v {
			filled[i] = bson.E{Key: v[i].Key, Value: s.fill(v[i].Value)}
		}
		return filled
	case bson.A:
		filled := make(bson.A, len(v))
		for i := range v {
			filled[i] = s.fill(v[i])
		}
		return filled
	}
	return value
}

var (
	// passing are fields that differ between two runs on one server.
	passing        = []string{"$clusterTime", "operationTime", "opTime", "lastCommittedOpTime", "recoveryToken", "topologyVersion", "atClusterTime", "shards"}
	eitherDatabase = regexp.MustCompile(`test[0-9]+[pd]`)
	// unique matches cursor ids, UUIDs, ObjectIds and digests.
	unique = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-fA-F]{24,}|[0-9]{14,}|[A-Za-z0-9+/]{22}==`)
)

// ask returns the reply as text, less what no two runs share.
func (s *side) ask(command bson.D) string {
	var pairs []any
	for _, e := range s.fill(command).(bson.D) {
		pairs = append(pairs, e.Key, e.Value)
	}
	c := s.client
	if strings.HasSuffix(command[0].Key, "Transaction") || command[0].Key == "bulkWrite" {
		c = c.on("admin")
	}
	raw := c.run(pairs...)
	if id, _ := raw.Lookup("cursor", "id").Int64OK(); id != 0 {
		s.cursor = id
	}
	var reply bson.D
	must(s.t, bson.Unmarshal(raw, &reply))
	reply = slices.DeleteFunc(reply, func(e bson.E) bool { return slices.Contains(passing, e.Key) })
	for _, e := range reply {
		if shards, ok := e.Value.(bson.D); ok && e.Key == "raw" { // a mongos lists them as they answer
			slices.SortFunc(shards, func(a, b bson.E) int { return strings.Compare(a.Key, b.Key) })
		}
	}
	json, err := bson.MarshalExtJSON(reply, false, false)
	must(s.t, err)
	return unique.ReplaceAllString(eitherDatabase.ReplaceAllString(string(json), "DB"), "ID")
}

func TestRandomCommandsGetTheSameRepliesAsDirectly(t *testing.T) {
	t.Parallel()
	t.Run("replica set", func(t *testing.T) {
		t.Parallel()
		proxied, direct := newSides(startProxy(t, proxyOptions{uri: replicaSet(t).URI()}), member(t, east))
		compareSides(t, proxied, direct, false)
	})
	for _, present := range []string{"mongos", "replicaSet"} {
		t.Run("with a login, as a "+present, func(t *testing.T) {
			t.Parallel()
			a := secureSet(t).startProxy(t, proxyOptions{listener: "present: " + present})
			u := a.user("owner", "read")
			a.manage("grantRolesToUser", u.name, "roles", bson.A{doc("role", "readWrite", "db", a.db+"p"), doc("role", "readWrite", "db", a.db+"d")})
			direct := a.dialFrom("127.0.0.1", a.admin.Address)
			accepted(t, u.logIn(direct))
			compareSides(t, &side{client: a.as(u).on(a.db + "p"), lsid: session(), cursor: 1},
				&side{client: direct.on(a.db + "d"), lsid: session(), cursor: 1}, false)
		})
	}
	// One mongos, as the direct side has: a cursor and a transaction on different ones fail in other ways.
	for _, spread := range slices.Compact([]bool{false, *overSharded}) {
		name, collection := "mongos", "unused" // the databases must still have the same primary shard
		if spread {
			name, collection = "two shards", coll
		}
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cluster := sharded(t)
			proxied, direct := newSides(startProxy(t, proxyOptions{uri: cluster.Mongos[0].URI()}), cluster.Mongos[0])
			must(t, errors.Join(cluster.Spread(t.Context(), proxied.db, collection), cluster.Spread(t.Context(), direct.db, collection)))
			compareSides(t, proxied, direct, spread)
		})
	}
}

func newSides(a *app, server *mongotest.Server) (proxied, direct *side) {
	return &side{client: a.dial().on(a.db + "p"), lsid: session(), cursor: 1},
		&side{client: a.direct(server).on(a.db + "d"), lsid: session(), cursor: 1}
}

func compareSides(t *testing.T, proxied, direct *side, spread bool) {
	r := &generator{Rand: rand.New(rand.NewPCG(*transparencySeed, 0))}
	outcomes, differences, otherVersion := map[bool]int{}, 0, !serverAtLeast(t, 8, 0) || serverAtLeast(t, 8, 1)
	dropsComments := !serverAtLeast(t, 4, 4) // from a getMore, where a driver that sees 4.4 repeats its find's
	compare := func(command bson.D) {
		got := proxied.ask(command)
		if otherVersion && refusesReadPreference(got) { // the proxy checks it as 8.0 does
			return
		}
		if dropsComments && command[0].Key == "getMore" {
			command = slices.DeleteFunc(command, func(e bson.E) bool { return e.Key == "comment" })
		}
		want := direct.ask(command)
		outcomes[strings.Contains(want, `"ok":1`)]++
		if got != want && !documentedDifference(got, want) {
			t.Errorf("%v\nproxied: %.600s\ndirect:  %.600s", command, got, want)
			if differences++; differences == 8 {
				t.FailNow()
			}
		}
	}
	compare(doc(insertOf(numbered(20)...)...))
	for range *transparencyCommands {
		for _, command := range r.next() {
			if !spread || !racesShards(command) {
				compare(command)
			}
		}
	}
	compare(doc("find", coll, "sort", doc("_id", 1), "batchSize", 10_000))
	if t.Logf("%d commands succeeded and %d failed", outcomes[true], outcomes[false]); 5*min(outcomes[true], outcomes[false]) < *transparencyCommands {
		t.Error("the commands no longer mix success with failure")
	}
}

// racesShards reports whether a write's outcome may depend on which shard answers first.
func racesShards(command bson.D) bool {
	raw, _ := bson.Marshal(command) // it is marshalled again when it is sent
	names := func(document bson.Raw, filter string) bool { return document.Lookup(filter, "_id").IsNumber() }
	switch name := command[0].Key; name {
	case "findAndModify":
		return !names(raw, "query")
	case "update", "delete":
		list, _ := bson.Raw(raw).Lookup(name + "s").ArrayOK()
		statements, _ := list.Values()
		return slices.ContainsFunc(statements, func(v bson.RawValue) bool {
			statement, ok := v.DocumentOK()
			return ok && !names(statement, "q")
		})
	}
	return false
}

// documentedDifference knows what docs/compatibility.md lists.
func documentedDifference(got, want string) bool {
	if strings.Contains(want, `"code":50940`) { // the commit of a transaction that the mongos does not know
		return strings.Contains(got, "UnknownTransactionCommitResult")
	}
	// The proxy finds a wrong $readPreference before the server can find anything else.
	return refusesReadPreference(got) && strings.Contains(want, `"ok":0`) && !refusesReadPreference(want)
}

var aboutReadPreference = regexp.MustCompile(`"ok":0.*[Rr]ead ?[Pp]reference`)

func refusesReadPreference(reply string) bool { return aboutReadPreference.MatchString(reply) }

// A server that hung up over one client's bytes would look like a failure of the server, to all clients.
func TestDamageDeepInACommandHarmsNoOtherClient(t *testing.T) {
	t.Parallel()
	// Damaged names become databases and collections that other tests' drivers could not list.
	l := startDedicated(t, mongotest.Options{})
	a := startProxy(t, proxyOptions{uri: l.Server.URI() + "&maxPoolSize=1", relayed: true}).spreadOver(l.sharded)
	c := a.dial()
	c.ok(insertOf(numbered(5)...)...)
	connections, r := a.relay.Accepted(), &generator{Rand: rand.New(rand.NewPCG(*transparencySeed, 1))}
	for range *transparencyCommands {
		body := append([]byte{0}, marshal(t, append(r.write(), doc("maxTimeMS", forever, "$db", a.db)...))...)
		sections := [][]byte{body}
		if r.IntN(2) == 0 {
			sections = [][]byte{c.body("insert", coll), c.sequence(oneOf(r, "documents", "documents", "a.b", "insert", ""), r.document())}
			sections = append(sections, sections[1:1+r.IntN(2)]...)
		}
		victim := sections[len(sections)-1]
		victim[5+r.IntN(len(victim)-5)] = byte(oneOf(r, 0, 1, 3, 5, 0x7f, 0xff, r.IntN(256)))
		c.write(c.msg(0, sections...))
		if reply := c.reply(); a.relay.Accepted() != connections || strings.Contains(text(reply, "errmsg"), "lost the connection") {
			t.Fatalf("the server hung up over %q: %s", sections, reply)
		}
	}
}
