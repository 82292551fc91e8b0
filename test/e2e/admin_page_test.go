package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/mongoroute/mongoroute/test/mongotest"
)

// browse runs one scenario of page.js in Chromium, while a client keeps the proxy busy.
func (a *app) browse(scenario string, args ...string) {
	a.t.Helper()
	browser := mongotest.Need(a.t, mongotest.Browser)
	ctx, done := bounded(a.t), make(chan error, 1)
	go func() {
		done <- browser.Run(ctx, "testdata/browser/page.js", append([]string{scenario, "http://" + a.adminAddress, adminToken}, args...)...)
	}()
	for c := a.dial(); ; c.run("find", coll) {
		select {
		case err := <-done:
			must(a.t, err)
			return
		case <-time.After(20 * time.Millisecond):
		}
	}
}

const adminMarkup = `<img src=x onerror="document.title='run'"><b>&amp;`

func TestTheStatusPageAsksForItsTokenAndShowsNamesAsText(t *testing.T) {
	t.Parallel()
	set := mongotest.Use(t, mongotest.StartReplicaSet, mongotest.ReplicaSetOptions{Members: []mongotest.Member{{Tags: map[string]string{"dc": adminMarkup}}}})
	w := startProxy(t, proxyOptions{uri: set.URI(), adminToken: adminToken, otherClusters: []string{"name: second, uri: '" + anyServer(t).URI() + "'"}})
	w.introduce(adminMarkup, adminMarkup)
	equal(t, "an idle cluster has a null for a list", strings.Contains(w.get("/api/status"), "null"), false)
	w.browse("names", adminMarkup)
}

func TestABrowserLetsNoOtherOriginReadOrControl(t *testing.T) {
	t.Parallel()
	w := startProxy(t, proxyOptions{uri: anyServer(t).URI(), admin: true}) // with no token, only the guard stands in the way
	other := httptest.NewServer(http.HandlerFunc(func(page http.ResponseWriter, _ *http.Request) { fmt.Fprint(page, "<!doctype html><body>") }))
	defer other.Close()
	w.browse("otherOrigin", other.URL)
	equal(t, "an action is in "+w.proxy.Log(), strings.Contains(w.proxy.Log(), "an admin request"), false)
}

func TestTheStatusPageShowsAndCancelsWorkAndSteers(t *testing.T) {
	t.Parallel()
	wrong := "name: wrong, uri: 'mongodb://" + member(t, east).Address + "/?replicaSet=other'"
	a := startProxy(t, proxyOptions{uri: replicaSet(t).URI() + longTimeouts, admin: true, otherClusters: []string{wrong}})
	a.seed(1)
	busy, hanging := a.introduce("busy", "raw"), a.introduce("hanging", "raw")
	for range 3 {
		a.introduce("idle", "raw")
		busy.value(0)
	}
	x := busy.openTransaction(0)
	hanging.send(failoverIncrement(0)...)
	a.browse("work")
	cancelled(t, hanging.reply(), "outcome is unknown")
	a.cannotCommit(busy, x, "cancelled")
}

func TestTheStatusPageShowsAPeerThatDiffersOrIsDown(t *testing.T) {
	t.Parallel()
	a, b := startPeers(t, proxyOptions{uri: anyServer(t).URI()})
	b.options.cluster = "exactlyOnce: false"
	b.reload()
	a.browse("warns", "The peer "+b.adminAddress+" differs in clusters[0].exactlyOnce")
	must(t, b.proxy.Freeze())
	defer func() { must(t, b.proxy.Thaw()) }()
	a.browse("warns", "The peer "+b.adminAddress+" is down", "the list is incomplete")
}

func TestTheStatusPageWarnsOfErrorsAndFitsAPhone(t *testing.T) {
	t.Parallel()
	server := mongotest.Use(t, mongotest.StartStandalone, mongotest.Options{})
	a := startProxy(t, proxyOptions{uri: server.URI(), admin: true})
	a.fail(server, "find", 1_000_000, "errorCode", 14031)
	a.browse("errors")
	a.browse("phone")
}
