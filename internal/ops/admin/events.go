package admin

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/mongoroute/mongoroute/internal/escape"
	"github.com/mongoroute/mongoroute/internal/ops/topolog"
	"github.com/mongoroute/mongoroute/sdam"
)

const (
	maxStreams = 64
	// streamBacklog is how far a reader may fall behind before its stream is ended.
	streamBacklog = 256
	// keepAlive is below the idle timeouts of common reverse proxies.
	keepAlive = 15 * time.Second
)

// event is an sdam.Event as the stream shows it. A server's reply is left out, since it holds a signed cluster time.
type event struct {
	Time     time.Time `json:"time"`
	Cluster  string    `json:"cluster"`
	Kind     string    `json:"kind"`
	Address  string    `json:"address,omitempty"`
	Previous string    `json:"previous,omitempty"`
	Current  string    `json:"current,omitempty"`
	Awaited  bool      `json:"awaited,omitempty"`
	Seconds  float64   `json:"seconds,omitempty"`
	Error    string    `json:"error,omitempty"`
	Message  string    `json:"message,omitempty"`
	Missed   int       `json:"missed,omitempty"`
}

func describe(cluster string, e sdam.Event) event {
	out := event{Time: time.Now(), Cluster: cluster, Kind: e.Kind.String(), Address: e.Address,
		Awaited: e.Awaited, Seconds: e.Duration.Seconds(), Missed: e.Missed}
	out.Message, _ = topolog.Line(e)
	switch e.Kind {
	case sdam.ServerChanged:
		out.Previous, out.Current, e.Err = e.PreviousServer.Type.String(), e.Server.Type.String(), e.Server.Err
	case sdam.TopologyChanged:
		out.Previous, out.Current = e.Previous.Type.String(), e.Description.Type.String()
	default:
	}
	if e.Err != nil {
		out.Error = e.Err.Error()
	}
	return out
}

// events passes discovery's events to the open streams, and never waits for one.
type events struct {
	limit int // of streams; it leaves connections for other requests

	mu      sync.Mutex
	streams map[*stream]struct{}
}

type stream struct {
	heartbeats bool
	frames     chan string // closed when the stream leaves events.streams
}

func (h *events) publish(cluster string, e sdam.Event) {
	heartbeat := e.Kind == sdam.HeartbeatStarted || e.Kind == sdam.HeartbeatSucceeded || e.Kind == sdam.HeartbeatFailed
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.streams) == 0 {
		return
	}
	data, _ := json.Marshal(describe(cluster, e)) // every field can be encoded
	frame := fmt.Sprintf("data: %s\n\n", escape.JSON(data))
	for s := range h.streams {
		if heartbeat && !s.heartbeats && e.Missed == 0 {
			continue
		}
		select {
		case s.frames <- frame:
		default:
			h.drop(s) // the reader sees an end, where a gap would go unnoticed
		}
	}
}

// open returns nil if there are too many streams.
func (h *events) open(heartbeats bool) *stream {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.streams) >= h.limit {
		return nil
	}
	if h.streams == nil {
		h.streams = map[*stream]struct{}{}
	}
	s := &stream{heartbeats, make(chan string, streamBacklog)}
	h.streams[s] = struct{}{}
	return s
}

// drop needs the lock held.
func (h *events) drop(s *stream) {
	if _, open := h.streams[s]; open {
		delete(h.streams, s)
		close(s.frames)
	}
}

func (h *events) close(s *stream) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.drop(s)
}

func (h *events) dropStreams() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for s := range h.streams {
		h.drop(s)
	}
}

func (h *events) serve(w http.ResponseWriter, r *http.Request) {
	heartbeats, err := strconv.ParseBool(r.URL.Query().Get("heartbeats"))
	if err != nil && r.URL.Query().Has("heartbeats") {
		refuse(w, http.StatusBadRequest, "heartbeats must be true or false")
		return
	}
	s := h.open(heartbeats)
	if s == nil {
		refuse(w, http.StatusTooManyRequests, fmt.Sprintf("%d event streams are open already", h.limit))
		return
	}
	defer h.close(s)
	w.Header().Set("Content-Type", "text/event-stream")
	for frame, open := ": open\n\n", r.Method == http.MethodGet; open && send(w, frame) == nil; {
		select {
		case frame, open = <-s.frames:
		case <-time.After(keepAlive):
			frame = ": still open\n\n"
		case <-r.Context().Done():
			return
		}
	}
}

func send(w http.ResponseWriter, frame string) error {
	if _, err := fmt.Fprint(w, frame); err != nil {
		return err
	}
	return http.NewResponseController(w).Flush()
}
