package dial

import (
	"io"
	"net"
	"strings"
	"testing"

	"github.com/mongoroute/mongoroute/test/mongotest"
)

// serveSOCKS gives each message the next answer, and hangs up at the one after the last.
func serveSOCKS(t *testing.T, answers ...string) string {
	return serve(t, func(conn net.Conn) {
		for _, answer := range append(answers, "") {
			_, _ = conn.Read(make([]byte, 512))
			_, _ = io.WriteString(conn, answer)
		}
	})
}

func TestOnlyWhatATunnelSaysOfTheServerCounts(t *testing.T) {
	closed := must(mongotest.ReservePort())
	defer closed.Close()
	const welcome, bound, login = "\x05\x00", "\x00\x01\x00\x00\x00\x00\x00\x00", "&proxyUsername=u&proxyPassword=p"
	for name, c := range map[string]struct {
		tunnel, query   string
		refused, hungUp bool
	}{
		"network unreachable":       {serveSOCKS(t, welcome, "\x05\x03"+bound), "", true, false},
		"host unreachable":          {serveSOCKS(t, welcome, "\x05\x04"+bound), "", true, false},
		"connection refused":        {serveSOCKS(t, welcome, "\x05\x05"+bound), "", true, false},
		"the same after a login":    {serveSOCKS(t, "\x05\x02", "\x01\x00", "\x05\x05"+bound), login, true, false},
		"a general failure":         {serveSOCKS(t, welcome, "\x05\x01"+bound), "", false, false},
		"a rule of the tunnel's":    {serveSOCKS(t, welcome, "\x05\x02"+bound), "", false, false},
		"a failed login":            {serveSOCKS(t, "\x05\x02", "\x01\x05"), login, false, false},
		"a tunnel that is down":     {closed.Address, "", false, false},
		"a hang-up at the greeting": {serveSOCKS(t), "", false, false},
		"a hang-up at the request":  {serveSOCKS(t, welcome), "", false, true},
		"a hang-up at hello":        {serveSOCKS(t, welcome, "\x05\x00"+bound), "", false, true},
		"a hang-up at TLS":          {serveSOCKS(t, welcome, "\x05\x00"+bound), "&tls=true", false, true},
	} {
		options := withQuery("proxyHost=" + strings.Replace(c.tunnel, ":", "&proxyPort=", 1) + c.query)
		err := hello(t.Context(), options, "db0.invalid:1")
		if err == nil || Refused(err) != c.refused || HungUp(err) != c.hungUp {
			t.Errorf("%s: %v: refused %v, hung up %v", name, err, Refused(err), HungUp(err))
		}
	}
}
