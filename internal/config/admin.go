package config

import (
	"cmp"
	"errors"
	"os"
	"strings"
)

// AdminTokenVariable names the environment variable that can hold the admin port's token.
const AdminTokenVariable = "MONGOROUTE_ADMIN_TOKEN"

// Admin is the HTTP port for metrics, status and steering. It is off unless Address is set.
type Admin struct {
	Address string `key:"address"`
	Token   Secret `key:"token"`
	Pprof   bool   `key:"pprof" default:"false"`
}

// Check lets the token's variable override Token, normalises Address, and
// refuses a port that anyone could steer the proxy through.
func (a *Admin) Check() (err error) {
	// Callers cannot send the spaces around a token, since HTTP trims a header's value.
	a.Token = Secret(cmp.Or(strings.TrimSpace(os.Getenv(AdminTokenVariable)), strings.TrimSpace(a.Token.Reveal())))
	if a.Address == "" {
		return nil
	}
	a.Address, err = hostPort(a.Address)
	if err != nil {
		return err
	}
	if strings.ContainsFunc(a.Token.Reveal(), func(r rune) bool { return r < ' ' || r > '~' }) {
		return errors.New("has a token that an HTTP header cannot carry: use printable ASCII on one line")
	}
	if a.Token == "" && !IsLoopback(a.Address) {
		return errors.New("is not loopback, so it needs a token: set admin.token or " + AdminTokenVariable)
	}
	return nil
}

func (a *Admin) validate(d *decoder) {
	if err := a.Check(); err != nil {
		d.failf(&a.Address, "%v", err)
	}
}
