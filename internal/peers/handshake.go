package peers

import (
	"bufio"
	"context"
	"crypto/ed25519"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"

	"github.com/mongoroute/mongoroute/internal/awake"
)

// A link begins as an HTTP upgrade, and goes on in TLS under a throw-away certificate. Each side then signs that very
// session with the admin token, the caller first. So the token is never sent, nobody can relay a proof, and whoever
// merely connects learns nothing from which to guess it.

const (
	// Route is on the admin port.
	Route    = "/api/peer"
	protocol = "mongoroute-peer/1"
	idLength = 26
)

var (
	errStarting = errors.New("it is starting")
	errToken    = errors.New("it has another admin token")
	errNoPeers  = errors.New("it has no peers in its own config")
)

// link is a connection to a process that has proved itself.
type link struct {
	conn    net.Conn
	peer    string
	address string // that was dialled, or empty
	token   string
}

func (g *Group) dial(ctx context.Context, address, token string) (_ *link, err error) {
	ctx, cancel := awake.WithTimeout(ctx, silenceLimit)
	defer cancel()
	raw, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	l := &link{address: address, token: token}
	return l, within(ctx, raw, func() error {
		if err := upgrade(raw, address); err != nil {
			return err
		}
		conn := tls.Client(raw, &tls.Config{InsecureSkipVerify: true, MinVersion: tls.VersionTLS13}) // the proof stands for the certificate
		l.conn = conn
		if err := g.prove(conn, token, "caller"); err != nil {
			return err
		}
		l.peer, err = check(conn, token, "listener")
		return err
	})
}

// within closes the connection unless work succeeds before ctx ends.
func within(ctx context.Context, conn net.Conn, work func() error) error {
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	err := work()
	if !stop() {
		err = errSilent
	}
	if err != nil {
		_ = conn.Close()
	}
	return err
}

func upgrade(conn net.Conn, address string) error {
	if _, err := fmt.Fprintf(conn, "GET %s HTTP/1.1\r\nHost: %s\r\nConnection: Upgrade\r\nUpgrade: %s\r\n\r\n", Route, address, protocol); err != nil {
		return err
	}
	response, err := http.ReadResponse(bufio.NewReader(io.LimitReader(conn, 16<<10)), nil)
	switch {
	case err != nil:
		return errors.New("it gave no HTTP reply: name its admin port")
	case response.StatusCode == http.StatusSwitchingProtocols:
		return nil
	case response.StatusCode == http.StatusTooEarly:
		return errStarting
	case response.StatusCode == http.StatusConflict:
		return errNoPeers
	}
	return fmt.Errorf("it answered with status %d: it is no admin port, or that of a release without peers", response.StatusCode)
}

// Accept serves Route, for as long as the link lasts. It calls proven once the caller is known to be a peer.
// g is nil while the instance starts.
func (g *Group) Accept(w http.ResponseWriter, r *http.Request, proven func()) {
	switch {
	case g == nil:
		http.Error(w, errStarting.Error(), http.StatusTooEarly)
		return
	case r.Header.Get("Upgrade") != protocol:
		http.Error(w, "this route is for the instances in peers", http.StatusUpgradeRequired)
		return
	case len(g.current().Names) == 0:
		http.Error(w, errNoPeers.Error(), http.StatusConflict)
		return
	}
	raw, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	l, err := g.answer(raw)
	switch {
	case err != nil: // the caller shows it
	case l.peer == g.ID:
		_ = raw.Close()
	default:
		proven()
		g.serve(l, func() {}, func() {})
	}
}

func (g *Group) answer(raw net.Conn) (_ *link, err error) {
	ctx, cancel := awake.WithTimeout(g.ctx, silenceLimit)
	defer cancel()
	conn := tls.Server(raw, listenerConfig())
	l := &link{conn: conn, token: g.current().Token}
	return l, within(ctx, raw, func() error {
		if _, err := fmt.Fprintf(raw, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: %s\r\n\r\n", protocol); err != nil {
			return err
		}
		l.peer, err = check(conn, l.token, "caller")
		if errors.Is(err, errToken) {
			_, _ = conn.Write(make([]byte, idLength+sha256.Size)) // which the caller takes for the same
		}
		if err != nil {
			return err
		}
		return g.prove(conn, l.token, "listener")
	})
}

var listenerConfig = sync.OnceValue(func() *tls.Config {
	public, private, _ := ed25519.GenerateKey(nil) // neither call can fail
	template := new(x509.Certificate)
	certificate, _ := x509.CreateCertificate(rand.Reader, template, template, public, private)
	return &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: private}},
		MinVersion: tls.VersionTLS13, SessionTicketsDisabled: true}
})

func proof(conn *tls.Conn, token, role, id string) ([]byte, error) {
	if err := conn.Handshake(); err != nil {
		return nil, err
	}
	state := conn.ConnectionState()
	session, err := state.ExportKeyingMaterial(protocol, []byte(role+id), sha256.Size)
	mac := hmac.New(sha256.New, []byte(token))
	mac.Write(session)
	return mac.Sum(nil), err
}

func (g *Group) prove(conn *tls.Conn, token, role string) error {
	signature, err := proof(conn, token, role, g.ID)
	if err == nil {
		_, err = conn.Write(append([]byte(g.ID), signature...))
	}
	return err
}

// check returns the other side's id.
func check(conn *tls.Conn, token, role string) (string, error) {
	got := make([]byte, idLength+sha256.Size)
	if _, err := io.ReadFull(conn, got); err != nil {
		return "", err
	}
	id := string(got[:idLength])
	want, err := proof(conn, token, role, id)
	if err == nil && !hmac.Equal(got[idLength:], want) {
		err = errToken
	}
	return id, err
}
