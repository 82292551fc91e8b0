package forward

import (
	"testing"
	"time"

	"github.com/mongoroute/mongoroute/opmsg"
)

func TestAWriteOutwaitsAPrimaryThatComesBackOnlyToShutDown(t *testing.T) {
	// A real server's comeback depends on when its oplog applier next wakes, which a test cannot choose.
	const longestComeback = 1200 * time.Millisecond
	for _, dies := range []bool{true, false} {
		s, accepted := quietSimulation(t), 0
		old := s.set.primary
		s.set.primary = nil
		old.check()
		s.runFor(100 * time.Millisecond)
		conn := s.loops[0].newConn(func(reply []byte) {
			if m, err := opmsg.ParseMsg(reply); err == nil && succeeded(m.Body) {
				accepted++
			}
		}, nil)
		s.serve(conn, 0)
		conn.PeerSends(opmsg.AppendMsg(nil, 1, 0, 0, doc("update", "c", "updates", array(doc("multi", true)), "comment", 1, "$db", "db")))

		s.set.primary = old
		old.check()
		s.runFor(longestComeback)
		if s.set.applied[1] != 0 {
			t.Fatal("the write went to a primary that may be about to interrupt it")
		}
		if dies {
			old.kill()
			s.set.elect()
		}
		s.runFor(time.Second)
		if s.set.applied[1] != 1 || accepted != 1 {
			t.Errorf("the primary died: %v; the write ran %d times, and was acknowledged %d times", dies, s.set.applied[1], accepted)
		}
	}
}
