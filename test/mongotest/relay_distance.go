package mongotest

import (
	"io"
	"net"
	"slices"
	"sync"
	"time"
)

// inFlight bounds the pieces that a distant connection has on its way in each direction.
const inFlight = 128

// SetRoundTrip makes the connections that follow take this long there and back. Their first bytes take one more, as for TCP's handshake.
func (r *Relay) SetRoundTrip(d time.Duration) { r.roundTrip.Store(int64(d)) }

// distant is a connection whose bytes, and whose end, arrive late. Its deadlines are not delayed.
type distant struct {
	net.Conn
	oneWay  time.Duration
	opens   time.Time
	in, out chan piece
	unread  []byte
	closed  chan struct{}
	ends    time.Time // when the peer hears of the close; set before closed is closed
	close   func()
}

type piece struct {
	data []byte // nil for the end
	due  time.Time
}

func newDistant(conn net.Conn, roundTrip time.Duration, running *sync.WaitGroup) *distant {
	d := &distant{Conn: conn, oneWay: roundTrip / 2, opens: time.Now().Add(roundTrip),
		in: make(chan piece, inFlight), out: make(chan piece, inFlight), closed: make(chan struct{})}
	d.close = sync.OnceFunc(func() {
		d.ends = time.Now().Add(d.oneWay)
		close(d.closed)
		_ = conn.SetWriteDeadline(time.Now().Add(2*roundTrip + time.Second)) // its peer may never read the rest
	})
	running.Go(d.receive)
	running.Go(d.send)
	return d
}

func (d *distant) queue(to chan<- piece, data []byte) bool {
	select {
	case <-d.closed:
		return false // the select below could choose either case
	default:
	}
	leaves := time.Now()
	if leaves.Before(d.opens) {
		leaves = d.opens
	}
	select {
	case to <- piece{data, leaves.Add(d.oneWay)}:
		return true
	case <-d.closed:
		return false
	}
}

func (d *distant) receive() {
	for buffer := make([]byte, 32<<10); ; {
		n, _ := d.Conn.Read(buffer)
		if n == 0 {
			d.queue(d.in, nil)
			return
		}
		if !d.queue(d.in, slices.Clone(buffer[:n])) {
			return
		}
	}
}

func (d *distant) send() {
	defer func() { _ = d.Conn.Close() }()
	for {
		var p piece
		select {
		case p = <-d.out:
		case <-d.closed:
			if len(d.out) == 0 {
				time.Sleep(time.Until(d.ends))
				return
			}
			continue
		}
		time.Sleep(time.Until(p.due))
		_, _ = d.Conn.Write(p.data) // receive hears of a failure
	}
}

func (d *distant) Read(to []byte) (int, error) {
	if len(d.unread) == 0 {
		select {
		case p := <-d.in:
			time.Sleep(time.Until(p.due))
			d.unread = p.data
		case <-d.closed:
		}
	}
	if len(d.unread) == 0 {
		return 0, io.EOF
	}
	n := copy(to, d.unread)
	d.unread = d.unread[n:]
	return n, nil
}

func (d *distant) Write(data []byte) (int, error) {
	if !d.queue(d.out, slices.Clone(data)) {
		return 0, net.ErrClosed
	}
	return len(data), nil
}

func (d *distant) Close() error {
	d.close()
	return nil
}
