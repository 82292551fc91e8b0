package proxy

import (
	"errors"
	"fmt"
	"net"
	"testing"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/mongoroute/mongoroute/test/mongotest"
)

// The listener and the TLS library both watch the timeout. Among so many, each is sometimes the first to see it.
func TestEveryHandshakeThatTimesOutNamesItsLimit(t *testing.T) {
	authority := must[*mongotest.Authority](t)(mongotest.NewAuthority(t.TempDir()))
	certificate := must[mongotest.Certificate](t)(authority.Issue("proxy"))
	cfg := must[Config](t)(ParseConfig(fmt.Appendf(nil,
		`{clusters: [{name: c, uri: "mongodb://%v"}], listeners: [{address: "127.0.0.1:0", tls: {certificate: %q}}]}`, startResponder(t), certificate.File)))
	p := must[*Proxy](t)(Start(cfg, zap.NewNop()))
	t.Cleanup(p.stop)

	l := p.layout.Load().listeners[0]
	var stalled errgroup.Group
	stalled.SetLimit(50)
	for range 10_000 {
		stalled.Go(func() error {
			conn, silent := net.Pipe()
			defer silent.Close()
			a := &arrival{listener: l, settings: l.Config.Load(), conn: conn}
			if err := a.prepare(time.Millisecond); !errors.Is(err, errHandshakeTimeout) {
				return errors.Join(errors.New("the error does not name the limit"), err)
			}
			return nil
		})
	}
	if err := stalled.Wait(); err != nil {
		t.Error(err)
	}
}
