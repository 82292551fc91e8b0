package admin

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/http/pprof"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/mongoroute/mongoroute/internal/escape"
	"github.com/mongoroute/mongoroute/internal/ops/switchover"
	"github.com/mongoroute/mongoroute/internal/peers"
	"github.com/mongoroute/mongoroute/proxy"
)

// DefaultTimeout bounds a pause or a switchover whose request names no timeout.
const DefaultTimeout = 30 * time.Second

// failure is the body of every reply with an error status, but for a probe's.
type failure struct {
	Error string `json:"error"`
}

// operatorHeader has the name that a caller gives for itself. Nothing checks it.
const operatorHeader = "Mongoroute-Operator"

type route struct {
	method, path string
	open         bool // it needs no token
	handler      http.HandlerFunc
}

func (s *Server) routes() []route {
	return []route{
		{"GET", "/healthz", true, s.serveHealth},
		{"GET", "/readyz", true, s.serveReadiness},
		// The page's files hold no data: it asks for the token, and sends that with its calls.
		{"GET", "/{$}", true, servePage},
		{"GET", "/page/{file}", true, servePage},
		{"GET", peers.Route, true, s.servePeer}, // a peer proves the token without sending it
		{"GET", "/metrics", false, s.withSnapshot(s.serveMetrics)},
		{"GET", "/api/status", false, s.withSnapshot(serveStatus)},
		{"GET", "/api/events", false, s.events.serve},
		{"GET", "/api/requests", false, s.query(s.requests)},
		{"GET", "/api/slow", false, s.query(s.slow)},
		{"GET", "/api/top", false, s.query(s.top)},
		{"GET", "/api/compare", false, s.query(s.compare)},
		{"GET", "/api/legacy", false, s.query(s.legacy)},
		{"POST", "/api/requests/{id}/cancel", false, s.action("cancel", s.cancelWork)},
		{"POST", "/api/requests/cancel", false, s.action("cancel", s.cancelWork)},
		{"POST", "/api/clusters/{name}/pause", false, s.action("pause", s.pause)},
		{"POST", "/api/clusters/{name}/resume", false, s.action("resume", s.resume)},
		{"POST", "/api/clusters/{name}/switchover", false, s.action("switchover", s.switchover)},
		{"POST", "/api/clusters/{name}/switchover/{step}", false, s.action("switchover", s.switchover)},
		{"POST", "/api/clusters/{name}/members/{member}/exclude", false, s.action("exclude", s.exclude)},
		{"POST", "/api/clusters/{name}/members/{member}/include", false, s.action("include", s.include)},
		{"POST", "/api/reload", false, s.serveReload},
		{"GET", "/debug/pprof/{profile...}", false, s.serveProfile},
	}
}

// Routes lists each route's method and path.
func Routes() (patterns []string) {
	for _, r := range new(Server).routes() {
		patterns = append(patterns, r.method+" "+r.path)
	}
	return patterns
}

func (s *Server) handler() http.Handler {
	mux := http.NewServeMux()
	for _, r := range s.routes() {
		handler := only(r.method, r.handler)
		if !r.open {
			handler = s.withToken(keepingConn(handler))
		}
		if r.path != peers.Route {
			handler = s.whenReady(handler)
		}
		mux.Handle(r.path, handler)
	}
	mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) { refuse(w, http.StatusNotFound, "there is no such route") })
	return s.guard(mux)
}

func (s *Server) whenReady(next http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		select {
		case <-s.ready:
			next.ServeHTTP(w, r)
		case <-r.Context().Done():
		}
	}
}

// only stands in for ServeMux's method patterns, whose refusals are not JSON.
func only(method string, next http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.Method != method && (r.Method != http.MethodHead || method != http.MethodGet) {
			w.Header().Set("Allow", method)
			refuse(w, http.StatusMethodNotAllowed, "this route takes "+method)
			return
		}
		next.ServeHTTP(w, r)
	}
}

func reply(w http.ResponseWriter, code int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	_ = json.NewEncoder(escape.JSONWriter{To: w}).Encode(body) // it fails only if the client has left
}

func refuse(w http.ResponseWriter, code int, why string) { reply(w, code, failure{why}) }

// badRequest is a fault in a parameter.
type badRequest struct{ error }

var errNoSuchWork = errors.New("no request or transaction has that id: it may have ended, or belong to an instance that is not among the peers")

// query serves what ask returns.
func (s *Server) query(ask func(*http.Request) (any, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		result, err := ask(r)
		if err != nil {
			refuse(w, codeOf(err), strings.TrimSuffix(err.Error(), ": "+context.DeadlineExceeded.Error()))
			return
		}
		reply(w, http.StatusOK, result)
	}
}

// action is a query that changes something, within a timeout. The log says who asked for what.
func (s *Server) action(name string, act func(context.Context, *http.Request) (any, error)) http.HandlerFunc {
	return s.query(func(r *http.Request) (any, error) {
		timeout, err := durationOf(r, "timeout", DefaultTimeout)
		if err != nil {
			return nil, err
		}
		ctx, cancel := context.WithTimeout(r.Context(), timeout)
		defer cancel()
		result, err := act(ctx, r)
		if r.PathValue("step") == switchover.Look { // it changes nothing, and is repeated
			return result, err
		}
		const maxLogged = 512
		route, operator := r.URL.RequestURI(), r.Header.Get(operatorHeader)
		s.log.Info("an admin request", zap.String("action", name), zap.String("from", r.RemoteAddr),
			zap.String("operator", operator[:min(len(operator), maxLogged)]), zap.String("route", route[:min(len(route), maxLogged)]), zap.Error(err))
		return result, err
	})
}

func durationOf(r *http.Request, name string, otherwise time.Duration) (time.Duration, error) {
	query := r.URL.Query()
	if !query.Has(name) {
		return otherwise, nil
	}
	d, err := time.ParseDuration(query.Get(name))
	if err != nil || d <= 0 {
		return 0, badRequest{errors.New(name + " must be a positive time with a unit, such as 30s")}
	}
	return d, nil
}

func codeOf(err error) int {
	switch {
	case errors.As(err, new(badRequest)):
		return http.StatusBadRequest
	case errors.Is(err, proxy.ErrNoCluster), errors.Is(err, proxy.ErrNoMember), errors.Is(err, errNoSuchWork):
		return http.StatusNotFound
	case errors.Is(err, context.DeadlineExceeded):
		return http.StatusGatewayTimeout
	}
	return http.StatusConflict
}

func (s *Server) serveReload(w http.ResponseWriter, r *http.Request) {
	s.log.Info("an admin request", zap.String("action", "reload"), zap.String("from", r.RemoteAddr))
	if err := s.reloadAll(r.Context()); err != nil {
		refuse(w, http.StatusUnprocessableEntity, err.Error())
		return
	}
	reply(w, http.StatusOK, map[string]bool{"reloaded": true})
}

func (s *Server) serveProfile(w http.ResponseWriter, r *http.Request) {
	switch profile := r.PathValue("profile"); {
	case !s.settings.Load().Pprof:
		refuse(w, http.StatusNotFound, "profiling is off: set admin.pprof and reload")
	case profile == "cmdline":
		refuse(w, http.StatusNotFound, "the command line is not served, since it may hold a password")
	case profile == "profile":
		pprof.Profile(w, r)
	case profile == "trace":
		pprof.Trace(w, r)
	default:
		pprof.Index(w, r)
	}
}
