package e2e

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/mongoroute/mongoroute/internal/mongotest"
)

const (
	codeInvalidBSON       = 22
	codeCursorNotFound    = 43
	codeCommandNotFound   = 59
	codeNoSuitableServer  = 133
	codeWaitQueueTimedOut = 262

	// coll is the collection of every test that needs only one.
	coll = "c"
	// forever is a wait, in milliseconds, that outlasts any test.
	forever = 600_000
	// quietMonitor leaves the proxy one silent monitoring connection for each server.
	quietMonitor = "&serverMonitoringMode=poll&heartbeatFrequencyMS=600000"
)

var doc = mongotest.Doc

// app is one test's proxy and database.
type app struct {
	t     *testing.T
	proxy *mongotest.Proxy
	// db is also the appName of the proxy's upstream connections.
	db string
	// relay carries all upstream traffic, for an app made by relayed.
	relay *mongotest.Relay

	options mongotest.ProxyOptions
}

var databases atomic.Int32

func newDatabase() string { return fmt.Sprintf("test%d", databases.Add(1)) }

// behind starts a proxy for uri. Settings are lines of YAML for the cluster; "loops" goes to the top level.
func behind(t *testing.T, uri string, settings ...string) *app {
	t.Helper()
	a := &app{t: t, db: newDatabase()}
	uri += "&appName=" + a.db
	a.options.Upstream = uri
	if len(settings) > 0 {
		a.options = mongotest.ProxyOptions{Config: configFile(uri, settings)}
	}
	return a.secondInstance()
}

func configFile(uri string, settings []string) string {
	top := "listeners: [{address: '$LISTEN', cluster: main}]\n"
	cluster := "clusters:\n  - name: main\n    uri: '" + uri + "'\n"
	for _, line := range settings {
		if strings.HasPrefix(line, "loops:") {
			top += line + "\n"
		} else {
			cluster += "    " + line + "\n"
		}
	}
	return top + cluster
}

// secondInstance starts another proxy like a's, for the same database.
func (a *app) secondInstance() *app {
	a.t.Helper()
	other := *a
	other.proxy = mongotest.Use(a.t, mongotest.StartProxy, a.options)
	return &other
}

// relayed starts a proxy that reaches server alone, through a relay. Of the
// relay's connections one is the monitor's, which is silent; the rest are pooled.
func relayed(t *testing.T, server *mongotest.Server, options string, settings ...string) *app {
	t.Helper()
	relay := mongotest.Use(t, mongotest.StartRelay, server.Address)
	a := behind(t, "mongodb://"+relay.Address+"/?directConnection=true"+quietMonitor+options, settings...)
	a.relay = relay
	return a
}

func (a *app) pooled() int { return a.relay.Open() - 1 }

func (a *app) dial() *client {
	a.t.Helper()
	return dial(a.t, a.proxy.Address, a.db)
}

// direct connects to the test's database past the proxy.
func (a *app) direct(server *mongotest.Server) *client {
	a.t.Helper()
	return dial(a.t, server.Address, a.db)
}

// operations returns server's entries in $currentOp that match.
func (a *app) operations(server *mongotest.Server, match ...any) []bson.Raw {
	a.t.Helper()
	reply, err := server.Command(a.t.Context(), "admin", doc("aggregate", 1, "cursor", doc(), "pipeline", bson.A{
		doc("$currentOp", doc("allUsers", true, "idleCursors", true, "localOps", true)), doc("$match", doc(match...)),
	}, "$readPreference", prefer("nearest")))
	must(a.t, err)
	return batch(a.t, reply)
}

// running counts the commands of one name that server is running for the proxy.
func (a *app) running(server *mongotest.Server, command string) int {
	a.t.Helper()
	return len(a.operations(server, "appName", a.db, "active", true, "command."+command, doc("$exists", true)))
}

func (a *app) awaitRunning(server *mongotest.Server, command string, want int) {
	a.t.Helper()
	awaitCount(a.t, "running "+command+" commands", want, func() int { return a.running(server, command) })
}

func (a *app) openCursors(server *mongotest.Server) int {
	a.t.Helper()
	return len(a.operations(server, "type", "idleCursor", "ns", a.db+"."+coll))
}

// occupy keeps n upstream connections to server busy until release is called.
func (a *app) occupy(server *mongotest.Server, n int) (release func()) {
	a.t.Helper()
	var sleepers []*client
	for i := range n {
		c := a.dial().on("admin")
		c.send("sleep", 1, "lock", "none", "millis", forever)
		sleepers = append(sleepers, c)
		a.awaitRunning(server, "sleep", i+1)
	}
	return func() {
		a.t.Helper()
		for _, op := range a.operations(server, "appName", a.db, "command.sleep", 1) {
			must(a.t, server.Admin(a.t.Context(), doc("killOp", 1, "op", op.Lookup("opid"))))
		}
		for _, c := range sleepers {
			c.reply()
		}
	}
}

// session returns a new lsid.
func session() bson.D {
	id := make([]byte, 16)
	rand.Read(id)
	return doc("id", bson.Binary{Subtype: bson.TypeBinaryUUID, Data: id})
}

// transaction adds one transaction's fields to its statements.
type transaction struct {
	lsid  bson.D
	begun bool
}

func newTransaction() *transaction { return &transaction{lsid: session()} }

func (x *transaction) with(command ...any) []any {
	command = append(command, "lsid", x.lsid, "txnNumber", int64(1), "autocommit", false)
	if !x.begun {
		x.begun = true
		command = append(command, "startTransaction", true)
	}
	return command
}

func insertOf(documents ...bson.D) []any { return []any{"insert", coll, "documents", documents} }

func updateOf(id any, change bson.D) []any {
	return []any{"update", coll, "updates", bson.A{doc("q", doc("_id", id), "u", change)}}
}

// numbered returns documents whose ids run from 0 to n-1.
func numbered(n int) []bson.D {
	documents := make([]bson.D, n)
	for i := range documents {
		documents[i] = doc("_id", i, "v", 0)
	}
	return documents
}

// seed writes numbered(n) to every member of the shared replica set.
func (a *app) seed(n int) {
	a.t.Helper()
	a.direct(member(a.t, east)).ok(append(insertOf(numbered(n)...), "writeConcern", doc("w", 3))...)
}

func prefer(mode string, tagSets ...bson.D) bson.D {
	if tagSets == nil {
		return doc("mode", mode)
	}
	return doc("mode", mode, "tags", tagSets)
}

func secondaryIn(dc string) bson.D { return prefer("secondary", doc("dc", dc)) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func mentions(t *testing.T, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(strings.ToLower(text), strings.ToLower(word)) {
			t.Errorf("%q is missing from %q", word, text)
		}
	}
}

func awaitCount(t *testing.T, what string, want int, count func() int) {
	t.Helper()
	mongotest.Eventually(t, what, func(context.Context) error {
		if got := count(); got != want {
			return fmt.Errorf("got %d, want %d", got, want)
		}
		return nil
	})
}
