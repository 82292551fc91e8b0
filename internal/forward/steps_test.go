package forward

import (
	"testing"
	"time"

	"github.com/mongoroute/mongoroute/internal/netio/buffer"
	"github.com/mongoroute/mongoroute/internal/protocol/script"
	"github.com/mongoroute/mongoroute/opmsg"
)

// inserts is a script that runs the operations 1 to last in turn, and 99 if it is abandoned.
type inserts struct {
	done, last int
	between    func()
}

func insertStep(op int, outlives bool) script.Step {
	documents := opmsg.Sequence{Name: []byte("documents"), Documents: opmsg.Documents(doc("a", 1))}
	return script.Run(script.Command{Message: opmsg.AppendMsg(nil, 0, 0, 0, doc("insert", "c", "comment", op, "$db", "d"), documents), AsClient: true, OutlivesClient: outlives})
}

func (s *inserts) Continue(script.Result) script.Step {
	if s.done++; s.done >= s.last {
		return script.Step{Pass: true}
	}
	s.between()
	return insertStep(s.done+1, false)
}

func (s *inserts) Abandon() script.Step {
	s.last = 0
	return insertStep(99, true)
}

func TestAScriptStopsAtAPauseAndCanBeCancelledThere(t *testing.T) {
	for _, cancel := range []bool{false, true} {
		s, replies := quietSimulation(t), 0
		conn := s.loops[0].newConn(func([]byte) { replies++ }, nil)
		c := s.serve(conn, 0)
		conn.Hold()
		pause := func() { s.cluster.SetPaused(true); c.router.adoptLatest() }
		(&scriptRun{r: c.begin(buffer.Ref{}), script: &inserts{last: 2, between: pause}}).follow(insertStep(1, false))
		s.runFor(100 * time.Millisecond)
		if s.set.applied[1] != 1 || s.set.applied[2] != 0 || c.router.held.Len() != 1 {
			t.Fatalf("at the pause, %v have run and %d are held", s.set.applied, c.router.held.Len())
		}
		second, cleanUp := 1, 0
		if cancel {
			second, cleanUp = 0, 1
			c.request.abandon()
		}
		s.cluster.SetPaused(false)
		s.runFor(time.Second)
		if s.set.applied[2] != second || s.set.applied[99] != cleanUp || replies != second {
			t.Errorf("cancelled: %v; %v have run, with %d replies", cancel, s.set.applied, replies)
		}
		conn.PeerCloses()
		s.runFor(time.Second)
		s.checkLeftovers()
	}
}
