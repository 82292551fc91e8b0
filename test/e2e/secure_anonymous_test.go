package e2e

import (
	"strings"
	"testing"
)

// These tests are about what a client that has not logged in can cost the others.

func TestSecureAnAnonymousPingCannotBreakOthersConnections(t *testing.T) {
	t.Parallel()
	a := anySecure(t).startProxy(t, proxyOptions{relayed: true, limits: "maxMessageBeforeLogin: 1MiB, " + longHandshakeTimeout})
	user, anonymous := a.as(a.user("reader", "read")), a.dial()
	user.count()
	anonymous.ok("ping", 1)
	// A server hangs up at a large message before login, which looks like its failure.
	refusedWith(t, anonymous.run("ping", 1, "comment", strings.Repeat("x", 100_000)), secureCodeUnauthorized)
	user.count()
	equal(t, "a connection was closed", strings.Contains(a.log(), "closed a server connection"), false)
	user.ok("ping", 1, "comment", strings.Repeat("x", 100_000))
}

func TestSecureAnAnonymousClientBeginsNoTransaction(t *testing.T) {
	t.Parallel()
	a := anySecure(t).startProxy(t, proxyOptions{relayed: true})
	anonymous := a.dial()
	anonymous.ok("ping", 1)
	before := a.relay.Sent()
	// The proxy would remember each for minutes.
	refusedWith(t, anonymous.run(newTransaction().with("ping", 1)...), secureCodeUnauthorized)
	equal(t, "bytes sent to the server", a.relay.Sent()-before, 0)
}

func TestSecureALongNameIsNeitherLookedUpNorLogged(t *testing.T) {
	t.Parallel()
	a := anySecure(t).startProxy(t, proxyOptions{relayed: true})
	long := strings.Repeat("long", 1000)
	for u, says := range map[*secureUser]string{secureUserOf(a.db, long, "p"): "too long", secureUserOf(long, "u", "p"): "over the proxy's limit"} {
		c := a.dial()
		mentions(t, text(u.logIn(c), "errmsg"), says)
		u.begin(c, secureStyle{mechanism: secureSHA256, speculative: true})
		equal(t, "a challenge came", has(accepted(t, c.reply()), "speculativeAuthenticate"), false)
	}
	equal(t, "connections for look-ups", a.pooled(), 0)
	equal(t, "the name is in the log", strings.Contains(a.log(), "longlong"), false)
}

func TestSecureAnAnonymousClientWhoLeavesKeepsItsPlaceUntilItsLookUpEnds(t *testing.T) {
	t.Parallel()
	// Otherwise one address could pile up look-ups without end, by asking and hanging up.
	a := anySecure(t).startProxy(t, proxyOptions{plain: true, cluster: "pool: {maxConnections: 2}", limits: "maxClients: 2"})
	u, sleeper, anonymous := a.user("reader", "read"), a.admitted("127.0.0.1"), a.admitted("127.0.0.1")
	accepted(t, a.user("sleeper", "read").logIn(sleeper))
	sleeper.sleep()
	a.awaitSleepers(a.admin, 1)
	u.begin(anonymous, secureModern)
	anonymous.leave()
	a.awaitRejection("127.0.0.1", "limits.maxClients is 2")
	a.wake(a.admin)
	accepted(t, u.logIn(a.admitted("127.0.0.1")))
}
