package rules

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/mongoroute/mongoroute/internal/auth"
	"github.com/mongoroute/mongoroute/internal/config"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/opmsg"
)

func parse(t *testing.T, list string, before *Set) *Set {
	t.Helper()
	cfg, err := config.Parse("test", []byte("clusters: [{name: a, uri: 'mongodb://u:p@a', rules: ["+list+"]}]"))
	if err != nil {
		t.Fatal(err)
	}
	return NewSet(cfg.Clusters[0].Rules, before)
}

// subject takes a command's fields as JSON, in which ' stands for " and UUID for one. Its database is shop.
func subject(t *testing.T, fields string) *Subject {
	t.Helper()
	json := strings.NewReplacer("'", `"`, "UUID", `{"$uuid": "00000000-0000-4000-8000-000000000000"}`).Replace("{" + fields + ", '$db': 'shop'}")
	var body bson.Raw
	if err := bson.UnmarshalExtJSON([]byte(json), false, &body); err != nil {
		t.Fatal(json, err)
	}
	r := new(command.Request)
	if err := r.Parse(opmsg.AppendMsg(nil, 0, 0, 0, body)); err != nil {
		t.Fatal(err)
	}
	return &Subject{App: "report/a\nb", User: auth.Name{DB: "admin", User: "ann"}, Address: netip.MustParseAddr("10.0.0.7"), Shape: "0123456789ab", Request: r}
}

func names(rules []*Rule) (joined string) {
	for _, r := range rules {
		joined += r.Name
	}
	return joined
}

func TestAllOfAMatchMustHold(t *testing.T) {
	for match, want := range map[string]bool{
		``: true, `appName: "report*"`: true, `appName: report`: false, `appName: ""`: false, `appName: [x, "*b"]`: true,
		`user: ann`: true, `user: ann@admin`: true, `user: ann@shop`: false, `user: an`: false,
		`clientAddress: 10.0.0.0/24`: true, `clientAddress: 10.0.0.8`: false,
		`namespace: shop`: true, `namespace: "shop.*"`: true, `namespace: sho`: false, `namespace: shop.order`: false, `namespace: "*.orders"`: true,
		`command: FINDANDMODIFY`: true, `command: find`: false, `command: "find*"`: true,
		`shape: 0123456789AB`: true, `shape: 0123456789ac`: false, `user: ann, command: find`: false,
	} {
		if got := parse(t, "{name: r, match: {"+match+"}}", nil).match(subject(t, "'findAndModify': 'orders'")).All; (len(got) == 1) != want {
			t.Errorf("%s: got %d rules", match, len(got))
		}
	}
	if len(parse(t, `{name: r, match: {namespace: "shop.*"}}`, nil).match(subject(t, "'dbStats': 1")).All) != 1 {
		t.Error("a command on the database itself is not matched")
	}
}

func TestRulesApplyInOrderUntilOneIsFinal(t *testing.T) {
	for _, last := range []string{"final: true", "deny: never"} {
		got := parse(t, "{name: a}, {name: b, match: {user: bob}, final: true}, {name: c, "+last+"}, {name: d}", nil).match(subject(t, "'find': 'c'")).All
		if len(got) != 2 || got[0].Name != "a" || got[1].Name != "c" {
			t.Errorf("%s: got %v", last, got)
		}
	}
}

func TestARuleSeesWhatARequestNames(t *testing.T) {
	var m Matcher
	set := parse(t, `{name: N, match: {namespace: shop.orders}}, {name: I, match: {namespace: shop.orders, command: insert}},
		{name: U, match: {namespace: shop.orders, command: update}}, {name: D, match: {namespace: shop.orders, command: delete}},
		{name: X, match: {namespace: shop.orders, command: drop}}, {name: K, match: {command: deleteIndexes}}, {name: B, match: {namespace: bank}}`, nil)
	stage := func(s string) string { return "'aggregate': 'c', 'pipeline': [{" + s + "}]" }
	entry := func(e string) string { return "'applyOps': [{" + e + "}]" }
	deep := "'$lookup': {'from': 'c'}"
	for range 70 {
		deep = "'$facet': {'f': [{" + deep + "}]}"
	}
	for _, c := range []struct{ want, fields string }{
		{"", "'find': 'c'"},
		{"N", "'find': UUID"},
		{"N", "'find': 'system.buckets.orders'"},
		{"N", "'getMore': 1, 'collection': 'orders'"},
		{"N", "'dataSize': 'shop.orders'"},
		{"", "'aggregate': 1"},
		{"NX", "'drop': {'$symbol': 'orders'}"},
		{"", "'drop': {'$symbol': 'c'}"},
		{"NX", "'dropDatabase': 1"},
		{"K", "'dropIndexes': 'c'"},
		{"K", "'deleteIndexes': 'c'"},
		{"ND", "'findandmodify': 'orders', 'remove': 1"},
		{"NU", "'findAndModify': 'orders', 'remove': false, 'update': {}"},
		{"N", "'explain': {'findAndModify': 'orders', 'remove': true}"},
		{"N", "'explain': {" + stage("'$out': 'orders'") + "}"},
		{"NDB", "'bulkWrite': 1, 'ops': [{'insert': 0}, {'delete': 1}], 'nsInfo': [{'ns': 'bank.c'}, {'ns': 'shop.orders'}]"},
		{"NX", "'renameCollection': 'shop.orders', 'to': 'shop.c'"},
		{"NI", "'renameCollection': 'shop.c', 'to': 'shop.orders'"},
		{"NIX", "'renameCollection': 'shop.c', 'to': 'shop.orders', 'dropTarget': true"},
		{"ND", "'convertToCapped': 'orders'"},
		{"NI", "'cloneCollectionAsCapped': 'c', 'toCollection': 'orders'"},
		{"N", "'createIndexes': 'orders', 'indexes': [{'name': 'a'}]"},
		{"ND", "'createIndexes': 'orders', 'indexes': [{'name': 'a'}, {'expireAfterSeconds': 0}]"},
		{"ND", "'collMod': 'orders', 'index': {'expireAfterSeconds': 1}"},
		{"N", "'collMod': 'orders', 'expireAfterSeconds': 'off'"},
		{"ND", "'create': 'orders', 'capped': true"},
		{"N", "'create': 'orders', 'capped': false"},
		{"N", "'create': 'view', 'viewOn': 'c', 'pipeline': [{'$unionWith': 'orders'}]"},
		{"NIX", stage("'$out': 'orders'")},
		{"B", stage("'$out': {'db': 'bank', 'coll': 'orders'}")},
		{"NIU", stage("'$merge': 'orders'")},
		{"NIU", stage("'$merge': {'into': {'coll': 'orders'}}")},
		{"N", stage("'$lookup': {'from': 'c', 'from': 'orders'}")},
		{"N", stage("'$lookup': {'pipeline': [{'$unionWith': {'coll': 'orders'}}]}")},
		{"N", stage("'$facet': {'f': [{'$graphLookup': {'from': 'orders'}}]}")},
		{"", stage("'$match': {'from': 'orders', '$out': 'orders'}")},
		{"NIUDXB", stage(deep)},
		{"NIX", "'mapReduce': 'c', 'out': 'orders'"},
		{"NIU", "'mapReduce': 'c', 'out': {'reduce': 'orders'}"},
		{"B", "'mapReduce': 'c', 'out': {'replace': 'orders', 'db': 'bank'}"},
		{"", "'mapReduce': 'c', 'out': {'inline': 1}"},
		{"", entry("'op': 'd', 'ns': 'shop.c'")},
		{"NDB", entry("'op': 'd', 'ns': 'shop.c', 'ui': UUID")},
		{"NX", entry("'op': 'c', 'ns': 'shop.$cmd', 'o': {'drop': 'orders'}")},
		{"NXB", entry("'op': 'c', 'ns': 'shop.$cmd', 'ui': UUID, 'o': {'drop': 'c'}")},
		{"ND", entry("'op': 'c', 'ns': 'admin.$cmd', 'o': {" + entry("'op': 'd', 'ns': 'shop.orders'") + "}")},
	} {
		s := subject(t, c.fields)
		if got := names(m.Match(set, s).All); got != c.want {
			t.Errorf("%.200s: got %q, want %q", c.fields, got, c.want)
		}
		if n := testing.AllocsPerRun(2, func() { m.Match(set, s) }); n != 0 {
			t.Errorf("%.200s: %v allocations", c.fields, n)
		}
	}
}

func TestOnlyASureMatchExemptsOrMovesARequest(t *testing.T) {
	for _, c := range []struct{ namespace, fields, all, own string }{
		{"shop.open", "'find': 'open'", "a", "a"},
		{"shop.open", "'find': UUID", "ab", "b"},
		{"'*.open'", "'find': UUID", "ab", "b"},
		{"shop", "'find': UUID", "a", "a"},
		{"'s*'", "'find': UUID", "a", "a"},
		{"shopping", "'find': UUID", "b", "b"},
		{"shop.open", "'aggregate': 'open', 'pipeline': [{'$unionWith': 'c'}]", "ab", "a"},
		{"shop.open", "'aggregate': 'c', 'pipeline': [{'$unionWith': 'open'}]", "ab", "b"},
		{"shop.open", "'bulkWrite': 1, 'ops': [{'insert': 0}, {'insert': 1}], 'nsInfo': [{'ns': 'shop.open'}, {'ns': 'shop.c'}]", "ab", "a"},
	} {
		got := parse(t, "{name: a, match: {namespace: "+c.namespace+"}, final: true}, {name: b}", nil).match(subject(t, c.fields))
		if names(got.All) != c.all || names(got.OnSubject) != c.own {
			t.Errorf("%+v: got %q and %q", c, names(got.All), names(got.OnSubject))
		}
	}
}

func TestAMatcherIsBoundedAndMissesNothingInALongRequest(t *testing.T) {
	var m Matcher
	set, joins := parse(t, "{name: a, match: {namespace: shop.orders}}", nil), ""
	for i := range 2 * maxDistinct {
		joins += fmt.Sprintf("{'$unionWith': 'c%d'}, ", i)
	}
	for _, last := range []string{"c", "orders"} {
		if got := m.Match(set, subject(t, "'aggregate': 'c', 'pipeline': ["+joins+"{'$unionWith': '"+last+"'}]")); (len(got.All) == 1) != (last == "orders") {
			t.Errorf("%s: got %q", last, names(got.All))
		}
	}
	s := subject(t, "'find': 'c'")
	for i := range 2 * maxRemembered / entrySize {
		s.App = fmt.Sprint(i)
		m.Match(set, s)
	}
	if len(m.known) > maxRemembered/entrySize {
		t.Errorf("%d entries", len(m.known))
	}
}

func granted(l *Limiter, ticket *Ticket, now time.Duration) bool {
	ok, _ := l.Retry(ticket, now)
	return ok
}

func TestTurnsAreTakenInOrderAndOutlastAReload(t *testing.T) {
	set := parse(t, "{name: r, maxConcurrent: 1, maxWaiting: 2}", nil)
	l, woken := &set.Rules[0].Limiter, ""
	ticket := func(name string) *Ticket { return &Ticket{Wake: func() { woken += name }} }
	a, b := ticket("a"), ticket("b")
	if !l.Enter(1, false) || l.Enter(1, false) || !l.Join(a) || !l.Join(b) || l.Join(ticket("c")) || granted(l, a, time.Hour) {
		t.Fatal("the limits are not kept")
	}
	if !l.Join(&Ticket{Carried: true}) {
		t.Fatal("one that waited before a reload has lost its place")
	}
	l.Leave(false)
	if l.Enter(1, false) || granted(l, b, 1) || !granted(l, a, 1) || woken != "ab" {
		t.Fatalf("out of order; woken: %s", woken)
	}
	next := parse(t, "{name: r, maxConcurrent: 1}", set)
	if granted(l, b, 1) || !set.Replaced() || next.Replaced() {
		t.Fatal("a reload forgot what is running, or did not mark the old rules")
	}
}

func TestAWaitingRequestKeepsItsPlaceOnlyIfItsTurnsAreInOrder(t *testing.T) {
	const a, b, c = "{name: a, maxConcurrent: 1}, ", "{name: b, maxConcurrent: 1}, ", "{name: c, maxConcurrent: 1}, "
	for after, want := range map[string]string{a + b: "b", a + "{name: x}, " + b + c: "bc", b + a: "", b: "", a: "", a + c + b: "", a + "{name: b}": ""} {
		before := parse(t, a+b, nil)
		due, ok := parse(t, after, before).match(subject(t, "'find': 'c'")).KeepsPlace([]*Limiter{&before.Rules[0].Limiter}, &before.Rules[1].Limiter)
		if ok != (want != "") || ok && names(due) != want {
			t.Errorf("%s: got %q, %v", after, names(due), ok)
		}
	}
}

func TestOneReadAtATimePassesWritesThatKeepEveryTurn(t *testing.T) {
	l, woken := new(Limiter), ""
	l.Configure(Limits{Concurrent: 2, Waiting: 9, JamTime: 10})
	ticket := func(name string) *Ticket {
		ticket := &Ticket{Wake: func() { woken += name }, MayBlock: name == "w"}
		l.Join(ticket)
		return ticket
	}
	if !l.Enter(1, true) || !l.Enter(1, false) || l.Enter(99, false) {
		t.Fatal("a turn was added beside a read, which will end")
	}
	first, second, a, b := ticket("w"), ticket("w"), ticket("a"), ticket("b")
	l.Leave(false)
	if granted(l, a, 100) || !granted(l, first, 100) || !strings.HasSuffix(woken, "a") {
		t.Fatalf("out of order; woken: %s", woken)
	}
	if ok, until := l.Retry(a, 105); ok || until != 110 {
		t.Fatalf("before the writes have taken long: got %v, %d", ok, until)
	}
	if granted(l, second, 110) || granted(l, b, 110) || !granted(l, a, 110) || granted(l, b, 999) {
		t.Fatal("the spare turn is not the first read's alone")
	}
	l.Leave(false)
	if !strings.HasSuffix(woken, "b") || granted(l, second, 999) || !granted(l, b, 999) {
		t.Fatalf("the spare turn is not passed on; woken: %s", woken)
	}
}

func TestAFullQueueHasAPlaceForTheReadThatMayPass(t *testing.T) {
	l := new(Limiter)
	l.Configure(Limits{Concurrent: 1, Waiting: 1, JamTime: 10})
	join := func(mayBlock bool) bool { return l.Join(&Ticket{Wake: func() {}, MayBlock: mayBlock}) }
	l.Enter(1, true)
	if got := [...]bool{join(true), join(true), join(false), join(false)}; got != [...]bool{true, false, true, false} {
		t.Errorf("two writes and two reads: got %v", got)
	}
}

func TestTimeOnTheWireIsNotTakenFromAMaxTime(t *testing.T) {
	for _, c := range [][4]time.Duration{{10, 10, 3, 6}, {10, 5, 3, 10}, {10, 16, 3, -1}, {10, 20, 0, -10}} {
		if got := TimeLeft(c[0], c[1], c[2]); got != c[3] {
			t.Errorf("%v: got %v", c, got)
		}
	}
}

func TestTheRateIsKeptInEverySecond(t *testing.T) {
	for _, rate := range []int{1, 20, 1000} {
		l, admitted := new(Limiter), 0
		l.Configure(Limits{PerSecond: rate})
		for now := time.Hour; now < time.Hour+time.Second; now += 100 * time.Microsecond {
			for l.Enter(now, false) {
				admitted++
			}
		}
		if admitted < rate || admitted > rate+rate/10 {
			t.Errorf("%d were admitted at a rate of %d", admitted, rate)
		}
	}
}

func TestABadRuleIsRefusedWithItsCause(t *testing.T) {
	for list, want := range map[string]string{
		"{name: a}, {name: a}": "has this name too", "{name: a, deny: false}": "remove the key", "{name: a, match: {user: []}}": "has no value",
		"{name: a, match: {command: updat}}": "did you mean update?", "{name: a, match: {command: hello}}": "proxy itself",
		"{name: a, match: {shape: abc}}": "not a shape's id", "{name: a, match: {clientAddress: host}}": "neither an IP address",
		"{name: a, maxConcurrent: 0}": "too small", "{name: a, maxTime: 5}": "unit", "{name: a, match: {user: ann}}": "auth.mode is none",
	} {
		if _, err := config.Parse("test", []byte("clusters: [{name: a, uri: 'mongodb://a', auth: {mode: none}, rules: ["+list+"]}]")); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", list, err)
		}
	}
}
