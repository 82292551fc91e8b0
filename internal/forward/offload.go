package forward

import (
	"github.com/mongoroute/mongoroute/internal/list"
	"github.com/mongoroute/mongoroute/internal/netio/buffer"
	"github.com/mongoroute/mongoroute/internal/netio/transport"
)

// offloaded is the length from which a message is compressed or inflated off the
// loop. Below it, zlib takes well under a millisecond.
const offloaded = transport.LargeMessage

// job is work on one message that would keep the loop too long.
type job struct {
	// start runs on the loop when the job's turn has come. It returns the work, or nil if there is none to do any more.
	start func() (work func())
	// done follows on the loop in either case. Claims on memory are taken and released there, never by the work.
	done func(error)
	node list.Node[*job]
}

// offload runs a loop's jobs in order, one at a time for each tier of length, so
// that a long one delays no short one. A connection has at most one each way.
func (l *Loop) offload(length int, j *job) {
	queue := &l.jobs[buffer.TierOf(length)]
	j.node.Value = j
	queue.PushBack(&j.node)
	if queue.Len() == 1 {
		l.runFirst(queue)
	}
}

func (l *Loop) runFirst(queue *list.List[*job]) {
	j := queue.Front().Value
	finish := func(err error) {
		j.node.Remove()
		if queue.Len() > 0 {
			l.runFirst(queue)
		}
		j.done(err)
	}
	if work := j.start(); work != nil {
		l.loop.Offload(work, finish)
	} else {
		l.loop.Post(func() { finish(nil) })
	}
}
