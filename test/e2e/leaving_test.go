package e2e

import (
	"strings"
	"testing"
)

func TestALeavingClientsReadIsCancelledAndItsReplyReachesNoOneElse(t *testing.T) {
	t.Parallel()
	server := anyServer(t)
	a := startProxy(t, proxyOptions{uri: server.URI() + "&maxPoolSize=1", relayed: true, loops: 1}).spread()
	c := a.dial()
	c.ok(insertOf(numbered(3000)...)...)
	c.send("find", coll, "filter", doc("$where", "sleep(100); return false"))
	a.awaitRunning(server, "find", 1)
	must(t, c.conn.Close())
	equal(t, "documents", a.dial().count(), 3000)
	a.awaitRunning(server, "find", 0)
}

func TestOfALeavingClientsWaitingWritesOnlyWholeUnacknowledgedOnesRun(t *testing.T) {
	t.Parallel()
	server := anyServer(t)
	a := startProxy(t, proxyOptions{uri: server.URI() + "&maxPoolSize=1", relayed: true, loops: 1}).spread()
	release := a.occupy(server, 1)

	acknowledged := a.dial()
	acknowledged.send(insertOf(doc("kind", "acknowledged"))...)
	acknowledged.leave()

	loader := a.dial()
	for range 3 {
		loader.write(loader.unacknowledged(0, insertOf(doc("kind", "whole"))...))
	}
	partial := loader.unacknowledged(0, insertOf(doc("kind", "partial"))...)
	loader.write(partial[:len(partial)-1])
	must(t, loader.conn.Close())

	release()
	c := a.dial()
	awaitCount(t, "whole w:0 writes", 3, func() int { return c.count("kind", "whole") })
	equal(t, "documents", c.count(), 3)
}

func TestAWriteIsDroppedIfItsClientsLeavingLayUnreadBehindIt(t *testing.T) {
	t.Parallel()
	s := startProxy(t, proxyOptions{admin: true})
	c := s.dial()
	s.do("pause")
	c.write(c.unacknowledged(0, insertOf(doc("kind", "whole"))...))
	s.awaitHeld(1)
	c.send(insertOf(doc("pad", strings.Repeat("x", 70_000)))...) // more than the proxy reads ahead
	must(t, c.conn.CloseWrite())
	s.do("resume")
	secureClosed(c)
	equal(t, "documents", s.dial().count(), 1)
}
