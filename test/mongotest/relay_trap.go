package mongotest

import (
	"bytes"
	"errors"
)

// A marker is found however reads split it, because this much of a connection's past is kept.
const longestMarker = 256

var errCut = errors.New("cut on demand")

type trap struct {
	marker  []byte
	pass    int
	sprung  chan struct{}
	release chan struct{} // nil unless the request is to be held
	held    chan struct{}
}

// CutReply lets the next request that contains marker (of at most 256 bytes)
// reach the server, passes on the first pass bytes of its reply, and closes that
// connection. The channel is closed then, so the server has run the request.
// It sees into neither TLS nor compression, and replaces a trap not yet met.
func (r *Relay) CutReply(marker string, pass int) <-chan struct{} {
	t := &trap{marker: []byte(marker), pass: pass, sprung: make(chan struct{})}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.trap = t
	return t.sprung
}

// HoldRequest keeps back the next request that contains marker and closes its client's connection, upon which held is
// closed. After release, the request reaches the server, and the channel is closed once that has answered.
// It has the limits of CutReply, and is for requests that come in one read.
func (r *Relay) HoldRequest(marker string) (held <-chan struct{}, release func() <-chan struct{}) {
	t := &trap{marker: []byte(marker), sprung: make(chan struct{}), release: make(chan struct{}), held: make(chan struct{})}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.trap = t
	return t.held, func() <-chan struct{} {
		close(t.release)
		return t.sprung
	}
}

// hold keeps the server's side open until it has answered, since a server gives up some work whose client has left.
func (w *requests) hold(t *trap, data []byte) error {
	_ = w.link.client.Close()
	close(t.held)
	select {
	case <-t.release:
	case <-w.relay.closing:
		return errCut
	}
	if _, err := w.link.server.Write(data); err != nil {
		return err
	}
	select {
	case <-t.sprung:
	case <-w.relay.closing:
	}
	return errCut
}

// takeTrap disarms and returns the trap if its marker ends in what follows past.
func (r *Relay) takeTrap(past, data []byte) *trap {
	r.mu.Lock()
	defer r.mu.Unlock()
	t := r.trap
	if t == nil {
		return nil
	}
	overlap := past[max(0, len(past)-len(t.marker)+1):]
	if !bytes.Contains(append(bytes.Clone(overlap), data...), t.marker) {
		return nil
	}
	r.trap = nil
	return t
}

// requests writes to a link's server, and dooms the link when a marker passes.
type requests struct {
	relay *Relay
	link  *link
	past  []byte
}

func (w *requests) Write(data []byte) (int, error) {
	if t := w.relay.takeTrap(w.past, data); t != nil {
		w.link.doomed.Store(t)
		if t.release != nil {
			return 0, w.hold(t, data)
		}
	}
	w.past = append(w.past, data[max(0, len(data)-longestMarker):]...)
	w.past = w.past[max(0, len(w.past)-longestMarker):]
	if over := w.link.delayed.Load(); over != nil {
		<-*over
	}
	w.relay.sent.Add(int64(len(data)))
	return w.link.server.Write(data)
}

// replies writes to a link's client, as far as its trap allows.
type replies struct {
	link   *link
	passed int
}

func (w *replies) Write(data []byte) (int, error) {
	if w.link.muted.Load() {
		return len(data), nil
	}
	if pair := w.link.rewrite; pair != nil {
		data = bytes.ReplaceAll(data, []byte(pair[0]), []byte(pair[1]))
	}
	t := w.link.doomed.Load()
	if t == nil {
		return w.link.client.Write(data)
	}
	n, err := w.link.client.Write(data[:min(len(data), t.pass-w.passed)])
	w.passed += n
	if err == nil && w.passed < t.pass {
		return n, nil
	}
	w.link.close()
	close(t.sprung)
	return n, errCut
}
